"""One node on a real broker, with the test as its hub, or as whoever else can write there."""

import contextlib
import itertools
import json
import os
import shutil
import subprocess
import sys
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from geoat_edge.core.errors import InputError
from geoat_edge.fleet import downloads
from geoat_edge.fleet.orders import (
    File,
    Order,
    OrderedMap,
    OrderedModel,
    Piece,
    Request,
    SignedOrder,
    verify_order,
    verify_piece,
)
from geoat_edge.fleet.state import trusted_key
from geoat_edge.maps.build import build_pack
from geoat_edge.model import live
from geoat_edge.model.bundle import MANIFEST, file_sha256, open_bundle
from geoat_edge.model.loading import load_tagger
from geoat_hub.fleet.dispatch import sign_order, sign_piece
from geoat_hub.fleet.keyring import PrivateKey
from tests.fleet.support import QuickNode, documented_broker, make_model
from tests.support.overpass import Overpass
from tests.support.processes import wait_until
from tests.support.tiny_map import write_places

pytestmark = pytest.mark.slow
KEY, NAMES = PrivateKey.new(), (f"pole-{number}" for number in itertools.count())
RULE = '[[rule]]\nname = "hum"\nlabels = ["Low"]\n'


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with documented_broker(tmp_path_factory.mktemp("broker")) as started:
        yield started


class Sender:
    def __init__(self, folder, broker, own_model):
        self.name, self.folder, self.broker, self.own_model = next(NAMES), folder, broker, own_model
        self.serial, self.files, self.served = 0, {}, []
        self.answer = lambda piece: [sign_piece(piece, KEY)]
        (folder / "key").write_text(KEY.public.model_dump_json())
        self.client = broker.subscribe(f"geoat/{self.name}/requests").client
        self.client.on_message = lambda _, __, message: self._serve(message.payload)

    def node(self, state="state", **settings):
        own = None if (self.folder / state).exists() else self.own_model
        return QuickNode(self.folder / state, self.name, self.broker, self.folder / "key", own, **settings)

    def send(self, payload):
        self.client.publish(f"geoat/{self.name}/orders", payload, 1, retain=True).wait_for_publish(30)

    def signed(self, keys=(KEY,), **wanted):
        self.serial += 1
        return sign_order(Order(**{"node": self.name, "serial": self.serial} | wanted), keys)

    def order(self, node, **wanted):
        """Why it was refused, or None."""
        self.send(self.signed(**wanted))
        return self.outcome(node)

    def outcome(self, node):
        def is_answered():
            orders = node.orders
            return orders.in_force == self.serial or (orders.received == self.serial and orders.refused)

        wait_until(is_answered, 60)
        return node.orders.refused

    def offer(self, path):
        self.files[file_sha256(path)] = path.read_bytes()
        return File(sha256=file_sha256(path), size=path.stat().st_size)

    def model(self, name, **options):
        bundle = open_bundle(make_model(self.folder / name, **options))
        files = {name: self.offer(bundle.folder / name) for name in (MANIFEST, *bundle.files)}
        return OrderedModel(name=bundle.id, labels=bundle.manifest.labels, files=files)

    def _serve(self, payload):
        asked = Request.model_validate_json(payload)
        piece = Piece(asked.sha256, asked.offset, self.files[asked.sha256][asked.offset :][: asked.size])
        self.served.append(piece)
        for answer in self.answer(piece):
            self.client.publish(f"geoat/{self.name}/pieces", answer)


@pytest.fixture
def hub(tmp_path, broker, tiny_model, monkeypatch):
    monkeypatch.setattr(live, "POLL_S", 0.1)
    sender = Sender(tmp_path, broker, tiny_model)
    yield sender
    sender.client.disconnect()


def test_settings_apply_survive_a_restart_and_give_way_to_the_next_order(hub):
    with hub.node() as node:
        assert node.tags() == ["Low"]
        assert not hub.order(node, settings={"rules": RULE, "scores": True, "bands": True})
        record = node.next_record()
        assert record.scores and record.level.bands and node.health.alerts == ["hum"]
        assert not hub.order(node, settings={"threshold": {"low": 1}})
    hub.send(b"")
    with hub.node() as node:
        assert (node.sink.records[0].tags, node.sink.records[0].scores, node.sink.rules) == ([], None, [])
        assert node.orders.in_force == 2
        assert not hub.order(node) and node.tags() == ["Low"]


def test_a_forged_replayed_or_misaddressed_order_changes_nothing(hub):
    mute = {"threshold": {"Low": 1}}
    old = hub.signed(settings=mute)
    with hub.node() as node:
        assert not hub.order(node)
        for cause, payload in [
            ("not signed", hub.signed([PrivateKey.new()], settings=mute)),
            ("older", old),
            ("not signed", old.replace(b'serial\\":1', b'serial\\":9')),
            ("another node", hub.signed(node="bus-1", settings=mute)),
            ("not signed", hub.signed([PrivateKey.new(), PrivateKey.new()], settings=mute)),
            ("damaged", old[:-9]),
        ]:
            hub.send(payload)
            wait_until(lambda cause=cause: cause in (node.fault("orders.ignored") or ""), what=cause)
            assert (node.tags(), node.orders.received) == (["Low"], 2)


@pytest.mark.parametrize("key", ["mqtt", "fleet_key", "clips_a_day"])
def test_not_even_the_hub_can_order_another_setting(hub, key):
    hub.serial = 1
    text = json.dumps({"node": hub.name, "serial": 1, "settings": {key: "1", "scores": True}})
    with hub.node() as node:
        hub.send(SignedOrder(order=text, signature=KEY.sign("order", text.encode()).hex()).model_dump_json())
        assert key in hub.outcome(node) and node.next_record().scores is None


@pytest.mark.parametrize("name", ["../x", "/etc/x", ".", "x\n", "a/b"])
def test_a_file_cannot_be_named_out_of_its_folder(name):
    file = File(sha256="0" * 64, size=1)
    with pytest.raises(ValueError, match="pattern"):
        OrderedModel(name="x", labels=[], files={MANIFEST: file, name: file})


def test_privacy_gets_stricter_but_never_looser_than_the_config(hub):
    with hub.node(withhold="High", coarsen=500) as node:
        assert not hub.order(node, settings={"withhold": ["Low"], "coarsen": 2000, "scores": True})
        assert node.next_record().scores == {} and node.health.privacy.coarsen == 2000
        assert not hub.order(node, settings={"withhold": [], "coarsen": 1, "scores": True})
        assert list(node.next_record().scores) == ["Low"] and node.health.privacy.coarsen == 500
        assert "withheld" in hub.order(node, settings={"rules": RULE.replace("Low", "High")})
        assert "no class 'High'" in hub.order(node, model=hub.model("renamed", labels=["Low", "Whistle"]))


def test_a_refusal_names_the_cause_and_keeps_the_order_before(hub):
    with hub.node() as node:
        assert not hub.order(node, settings={"withhold": ["Low"], "rules": ""})
        wrong = {"threshold": {"Lwo": 0.1}}
        assert "no class 'Lwo'" in hub.order(node, settings=wrong, model=hub.model("second"))
        assert (node.tags(), node.orders.in_force, hub.served) == ([], 1, [])
        assert "Lwo" in node.fault("orders.refused")
    with hub.node() as node:
        assert "Lwo" in hub.outcome(node) and not any(record.tags for record in node.sink.records)


def test_a_mistake_in_an_order_does_not_hold_up_its_stricter_privacy(hub):
    wrong = {"threshold": {"Lwo": 0.1}, "withhold": ["Hihg", "low"], "coarsen": 2000, "scores": True}
    with hub.node() as node:
        assert not hub.order(node, settings={"scores": True})
        assert "Hihg" in hub.order(node, settings=wrong)
        wait_until(lambda: node.health.privacy.coarsen == 2000, 30)
        assert list(node.next_record().scores) == ["High"]
        assert "Lwo" in hub.order(node, settings={"threshold": {"Lwo": 0.1}, "coarsen": 10, "scores": True})
    with hub.node() as node:
        assert (list(node.sink.records[0].scores), node.health.privacy.coarsen) == (["High"], 2000)
        assert not hub.order(node) and node.tags() == ["Low"]


def test_a_mistake_that_stays_in_what_is_wanted_holds_up_no_later_setting(hub):
    later = {"threshold": {"Lwo": 0.1, "low": 1}, "bands": True, "rules": RULE.replace("Low", "Hihg")}
    with hub.node() as node:
        assert node.orders.classes == ["Low", "High"]
        assert not hub.order(node, settings={"rules": RULE})
        assert "no class 'Lwo'" in hub.order(node, settings=later)
        assert node.orders.refused.endswith("without 'Lwo', the rules, the other settings apply")
        record = node.next_record()
        assert record.level.bands and not record.tags
    with hub.node() as node:
        assert node.sink.records[0].level.bands and node.sink.rules == ["hum"]


def test_room_is_needed_for_a_copy_of_every_fetched_file(tmp_path, monkeypatch):
    (tmp_path / ("1" * 64)).write_bytes(bytes(5000))
    usage = shutil.disk_usage(tmp_path)._replace(free=downloads.SPARE_BYTES + 6000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(OSError, match="no room"):
        next(downloads.Downloads(tmp_path, None, "requests").fetch(File(sha256="0" * 64, size=1000)))


def test_a_node_follows_rotations_that_it_missed_and_then_ignores_the_old_keys(hub):
    keys = [KEY, PrivateKey.new(), PrivateKey.new()]
    with hub.node() as node:
        hub.send(hub.signed(serial=2**52))
        wait_until(lambda: node.orders.in_force)
        assert not hub.order(node, keys=keys)
        assert trusted_key(node.settings) == keys[-1].public
    hub.send(hub.signed(keys[:2]))
    with hub.node() as node:
        wait_until(lambda: node.fault("orders.ignored"))
        assert (node.orders.key, node.orders.received) == (keys[-1].public.id, 2)


def test_a_model_brings_its_classes_shares_files_and_goes_back_without_a_transfer(hub, tiny_model):
    first, *others = (hub.model(name, ballast=300_000, labels=["Hum", "High"]) for name in ("a", "b", "c"))
    settings = {"withhold": ["Hum"]}
    with hub.node() as node:
        assert not hub.order(node, model=first, settings=settings)
        assert node.next_record().model == first.name
        hub.served.clear()
        for model in [*others, others[0]]:
            assert not hub.order(node, model=model, settings=settings)
            assert node.next_record().model == model.name
        differing = [model.files[name].sha256 for model in others for name in (MANIFEST, "fp32.onnx")]
        assert [piece.sha256 for piece in hub.served] == differing
        assert not hub.order(node, settings=settings)
        assert node.next_record().model == open_bundle(tiny_model).id
    assert "Hum" not in {tag.label for record in node.sink.records for tag in record.tags}
    assert {path.name for path in (hub.folder / "state/fleet").rglob("*")} == {"state.json", "downloads"}


def test_damaged_pieces_change_nothing_and_a_transfer_resumes_after_a_restart(hub, monkeypatch):
    monkeypatch.setattr(downloads, "PATIENCE_S", (0.5, 0.5))
    model, genuine = hub.model("big", ballast=600_000), hub.answer

    def spoilt(piece):
        (whole,) = genuine(piece)
        forged = sign_piece(piece._replace(data=bytes(len(piece.data))), PrivateKey.new())
        return [whole[:-1] + bytes([whole[-1] ^ 1]), whole[:-1], forged, *[whole] * (piece.offset < 300_000)]

    hub.answer = spoilt
    with hub.node() as node:
        hub.send(hub.signed(model=model))
        wait_until(lambda: sum(piece.offset >= 300_000 for piece in hub.served) > 1)
        assert node.next_record().model.startswith("tiny") and node.orders.in_force is None
    hub.answer, hub.served = genuine, []
    with hub.node() as node:
        assert not hub.outcome(node) and node.next_record().model == model.name
    assert sum(len(piece.data) for piece in hub.served) < 600_000


def test_a_cut_at_any_step_of_a_transfer_leaves_a_working_model(hub, monkeypatch):
    model, cuts, busy = hub.model("next", ballast=30_000), [], threading.Lock()

    def cutting(step):
        def cut(*arguments, **options):
            if threading.current_thread().name == "orders" and busy.acquire(blocking=False):
                cuts.append(copy := hub.folder / f"cut-{len(cuts)}")
                for part in ("models", "fleet"):
                    with contextlib.suppress(FileNotFoundError):
                        shutil.copytree(hub.folder / "state" / part, copy / part, symlinks=True)
                busy.release()
            return step(*arguments, **options)

        return cut

    with hub.node() as node, monkeypatch.context() as patch:
        for name in ("fsync", "link", "symlink", "unlink", "rmdir"):
            patch.setattr(os, name, cutting(getattr(os, name)))
        assert not hub.order(node, model=model)
    names = [load_tagger(hub.node(cut.name).settings).id.partition("-")[0] for cut in cuts]
    assert [name for name, _ in itertools.groupby(names)] == ["tiny", "next"] and len(cuts) > 20
    for cut in cuts[4::9]:
        with hub.node(cut.name) as node:
            assert not hub.outcome(node) and node.next_record().model == model.name


def test_a_model_that_fails_its_known_answer_or_a_full_disk_is_refused(hub, monkeypatch):
    folder = make_model(hub.folder / "wrong")
    answer = vars(open_bundle(folder).known_answer())
    np.savez(folder / "known_answer.npz", **answer | {"logits": answer["logits"] + 5})
    manifest = json.loads((folder / MANIFEST).read_text())
    manifest["files"]["known_answer.npz"] = file_sha256(folder / "known_answer.npz")
    (folder / MANIFEST).write_text(json.dumps(manifest))
    wrong = OrderedModel(name="wrong", labels=[], files={p.name: hub.offer(p) for p in folder.iterdir()})
    with hub.node() as node:
        assert "known" in hub.order(node, model=wrong)
        monkeypatch.setattr(downloads, "SPARE_BYTES", 10**18)
        assert "no room" in hub.order(node, model=hub.model("right"))
        assert node.next_record().model.startswith("tiny")


def test_an_ordered_map_gives_context_keeps_overpass_out_and_survives_a_restart(hub):
    build_pack(write_places(hub.folder / "a.osm", {(45, -30): ["railway=tram"]}), hub.folder / "a.geoatmap")
    ordered = OrderedMap(name="town", **dict(hub.offer(hub.folder / "a.geoatmap")))
    with hub.node() as node:
        assert node.next_record().context == "none" and node.fault("map.missing")
        assert not hub.order(node, map=ordered)
        assert (node.next_record().context, node.orders.map) == ("fresh", "town")
        assert not node.fault("map.missing")
    (kept,) = (hub.folder / "state/fleet").glob("*.geoatmap")
    kept.write_bytes(bytes(ordered.size))
    with hub.node() as node:
        wait_until(lambda: node.next_record().context == "fresh", 60)
    with Overpass() as server, hub.node(position="46,-30", overpass=server.url) as node:
        assert node.next_record().context == "none" and not server.requests
        assert not hub.order(node)
        wait_until(lambda: server.requests)


@given(st.data())
def test_no_changed_byte_gives_another_order_or_piece(data):
    def changed(payload):
        at = data.draw(st.integers(0, len(payload) - 1))
        return payload[:at] + data.draw(st.binary(max_size=3)) + payload[at + 1 :]

    order, piece = sign_order(Order(node="a", serial=7), [KEY]), Piece("ab" * 32, 5, b"weights")
    with contextlib.suppress(InputError):
        assert verify_order(changed(order), KEY.public) == verify_order(order, KEY.public)
    assert verify_piece(changed(sign_piece(piece, KEY)), KEY.public) in (None, piece)


def test_the_daemon_imports_no_cryptography_without_a_key():
    code = "import sys, geoat_edge.cli.main, geoat_edge.daemon.run; sys.exit('cryptography' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
