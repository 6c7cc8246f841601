"""InfluxDB 1.x on loopback, with the same windows, and the queries that the same pages would send it.

It is given what makes those queries quick: each window's energy as a field, and measurements of their own
for the classes and for the buses' 50 m cells.
"""

import contextlib
import subprocess
import time

import httpx

from benchmarks.hub.data import ZONE, simulated_alerts
from geoat_edge.analysis.windows import LEVELS
from geoat_hub.store.layout import parquet
from geoat_hub.store.tables import WINDOWS
from tests.support.processes import free_port, wait_until

CONFIG = """
reporting-disabled = true
reporting-enabled = false
bind-address = "127.0.0.1:{control}"
[meta]
dir = "{folder}/meta"
[data]
dir = "{folder}/data"
wal-dir = "{folder}/wal"
query-log-enabled = false
cache-snapshot-write-cold-duration = "3s"
compact-full-write-cold-duration = "10s"
[monitor]
store-enabled = false
[http]
bind-address = "127.0.0.1:{port}"
log-enabled = false
max-body-size = 0
"""
_CELL = "if(speed_m_s ISNULL, NULL, concat(',cell=', floor(lat * 2226)::INT, '_', floor(lon * 1107)::INT))"


class Influx:
    def __init__(self, folder):
        self.folder, port = folder, free_port()
        folder.mkdir(exist_ok=True)
        (folder / "config").write_text(CONFIG.format(folder=folder, port=port, control=free_port()))
        self.http = httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=900, trust_env=False)
        self.http.headers["accept-encoding"] = "identity"

    def __enter__(self):
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                ["influxd", "-config", self.folder / "config"], stderr=log, stdout=log
            )

        def answers():
            with contextlib.suppress(httpx.TransportError):
                return self.http.get("/ping")

        wait_until(answers, 300, "InfluxDB")
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()

    def ask(self, *statements):
        answer = self.http.post("/query", data={"db": "geoat", "epoch": "s", "q": ";".join(statements)})
        assert answer.is_success and b'"error"' not in answer.content, answer.text[:500]
        return answer

    def fill(self, hub, nodes, days):
        if (self.folder / "filled").exists():
            return
        self.ask("CREATE DATABASE geoat")
        self._write(
            f'alerts,node={alert.node},rule={alert.rule} id="{alert.id}",LAeq={alert.LAeq},'
            f'LAFmax={alert.LAFmax},duration_s={alert.duration_s},tags="Music" '
            f"{alert.start.timestamp():.0f}000"
            for alert in simulated_alerts(nodes, days)
        )
        with hub.store.cursor() as db:
            for day in hub.store.layout.days(WINDOWS):
                lines = db.execute(_lines(parquet(hub.store.layout.files(WINDOWS, [day])))).fetchall()
                for at in range(0, len(lines), 5000):
                    self._write(line for (line,) in lines[at : at + 5000])
        wait_until(self._is_compacted, 900, "InfluxDB to compact")
        (self.folder / "filled").touch()

    def _write(self, lines):
        answer = self.http.post("/write?db=geoat&precision=ms", content="\n".join(lines))
        assert answer.is_success, answer.text[:500]

    def _is_compacted(self):
        time.sleep(1)
        with contextlib.suppress(FileNotFoundError):
            logged = sum(file.stat().st_size for file in self.folder.glob("wal/**/*.wal"))
            shards = self.folder.glob("data/geoat/autogen/*")
            return not logged and all(len(list(shard.glob("*.tsm*"))) == 1 for shard in shards)


def _lines(windows):
    numbers = {
        name: name
        for name in ("duration_s", "lat", "lon", "position_age_s", "speed_m_s", "accuracy_m", *LEVELS)
    }
    numbers |= {f"second{at}": f"LAeq_1s[{at + 1}]" for at in range(10)}
    fields = ", ".join(f"',{name}=' || {value}" for name, value in numbers.items())
    same = ", ".join(
        f"""',{name}=' || replace({name}, ' ', '\\ ')""" for name in ("clock", "context", "model", "unit")
    )
    time, label = "' ', epoch_ms(start)", "',label=', replace(tag[1], ' ', '\\ ')"
    return f"""
        SELECT concat(
            'windows,node=', node, {same}, ' id="', id, '",heard="', array_to_string(tags, ';'),
                '",energy=', energy, {fields}, {time},
            if(cell ISNULL, '',
                concat(chr(10), 'route', cell, ' energy=', energy, ',LAFmax=', LAFmax, {time})),
            array_to_string([concat(
                chr(10), 'tags,node=', node, {label}, ' score=', tag[2], ',energy=', energy, {time},
                if(cell ISNULL, '', concat(chr(10), 'route_tags', cell, {label}, ' heard=true', {time})))
                FOR tag IN list_zip(tags, tag_scores)], ''))
        FROM (SELECT *, round(10 ** (LAeq / 10)) AS energy, {_CELL} AS cell FROM {windows})"""


def _where(node, first, last):
    return f"WHERE time >= {first}s AND time < {last}s" + (f" AND node = '{node}'" if node else "")


def period(node, first, last, step_s):
    """Lden and levels by hour come from the hours, outages from ten-minute counts."""
    where, local = _where(node, first, last), f"fill(none) tz('{ZONE}')"
    return [
        f"SELECT mean(energy), max(LAFmax), mean(LA90), count(energy) FROM windows {where} "
        f"GROUP BY time({step_s}s)",
        f"SELECT mean(energy), count(energy) FROM windows {where} GROUP BY time(1h), node {local}",
        f"SELECT count(energy), sum(energy) FROM tags {where} GROUP BY time({step_s}s), label fill(none)",
        f"SELECT count(LAeq) FROM windows {where} AND LAeq > 55 GROUP BY node",
        f"SELECT top(LAFmax, 8), heard, lat, lon, node FROM windows {where}",
        f"SELECT count(energy) FROM windows {where} GROUP BY time(10m), node",
    ]


def routes(first, last):
    where = _where(None, first, last)
    return [
        f"SELECT mean(energy), count(energy), max(LAFmax) FROM route {where} GROUP BY cell",
        f"SELECT count(heard) FROM route_tags {where} GROUP BY cell, label",
    ]


def fleet_now(first, last):
    return [f"SELECT last(LAeq), heard, lat, lon FROM windows {_where(None, first, last)} GROUP BY node"]


def alerts(first, last):
    return [f"SELECT * FROM alerts {_where(None, first, last)} ORDER BY time DESC LIMIT 1000"]
