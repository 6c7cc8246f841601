"""Stored rows in the shapes that a node and `replay` write, as SQL."""

from collections.abc import Iterable, Mapping

from geoat_edge.analysis.database import literal
from geoat_edge.analysis.windows import LEVELS
from geoat_hub.store.tables import HEALTH, POSITION, WINDOWS, Table, quoted

_LEVEL = ("unit", *LEVELS, "LAeq_1s", "bands")
# A message leaves these out when it has none.
_OPTIONAL = ("speed_m_s", "accuracy_m", "LAeq_1s", "bands", "scores", "reason", "file", "offset_s")
_SPREAD = {"bands": "LZeq_{}Hz", "scores": "score_{}"}


def message(table: Table) -> str:
    """A row as the JSON that was sent."""
    if table is HEALTH:
        return "message"
    nested = (*POSITION, "tag_scores", *(_LEVEL if table is WINDOWS else ()))
    cells = {"schema": "1"} | {name: _plain(table, name) for name in table.columns if name not in nested}
    position = _object({path.rpartition(".")[2]: name for name, (_, path) in POSITION.items()})
    cells["position"] = f"CASE WHEN lat IS NOT NULL THEN {position} END"
    if "tags" in cells:
        cells["tags"] = "[{label: pair[1], score: pair[2]} FOR pair IN list_zip(tags, tag_scores)]"
    if table is WINDOWS:
        cells["level"] = _object({name: name for name in _LEVEL})
    return _object(cells)


def flat(table: Table, keys: Mapping[str, Iterable[str]], for_spreadsheet: bool) -> dict[str, str]:
    """A row as cells by heading. `keys` lists what `bands` and `scores` hold; each gets a column."""
    cells = {"schema": "1"}
    for name, kind in table.columns.items():
        if name in _SPREAD:
            cells |= {_SPREAD[name].format(key): f"{name}[{literal(key)}]" for key in keys[name]}
            continue
        cell = _joined(name, kind) if kind.endswith("[]") else _plain(table, name)
        cells[name] = _as_text(cell) if for_spreadsheet and kind.startswith(("VARCHAR", "DOUBLE[")) else cell
    return cells


def feature(cells: Mapping[str, str]) -> str:
    point = "CASE WHEN lat IS NOT NULL THEN {type: 'Point', coordinates: [lon, lat]} END"
    return f"json_object('type', 'Feature', 'geometry', {point}, 'properties', json_object({_pairs(cells)}))"


def _plain(table: Table, name: str) -> str:
    if name == "clock":
        return "if(clock = 'hub', 'unsynced', clock)"  # as the node sent it
    is_time = table.columns[name] == "TIMESTAMPTZ"
    return f"strftime(make_timestamp(epoch_us({quoted(name)})), '%Y-%m-%dT%H:%M:%S.%gZ')" if is_time else name


def _pairs(cells: Mapping[str, str]) -> str:
    return ", ".join(f"{literal(name)}, {cell}" for name, cell in cells.items())


def _object(cells: Mapping[str, str]) -> str:
    """A merge patch drops its own nulls, and keeps those of what it patches."""
    optional = {name: cell for name, cell in cells.items() if name in _OPTIONAL}
    required = {name: cell for name, cell in cells.items() if name not in _OPTIONAL}
    return f"json_merge_patch(json_object({_pairs(required)}), json_object({_pairs(optional)}))"


def _joined(name: str, kind: str) -> str:
    item = """CASE WHEN regexp_matches(x, '[;"\\r\\n]') THEN '"' || replace(x, '"', '""') || '"' ELSE x END"""
    items = f"[{item} FOR x IN {name}]" if kind == "VARCHAR[]" else name
    return f"nullif(array_to_string({items}, ';'), '')"


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula. An apostrophe before it makes it text."""
    return rf"regexp_replace({cell}, '^[=+\-@\t\r\n'']', '''\0')"
