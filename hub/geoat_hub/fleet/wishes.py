"""The log of who ordered what. What is wanted of a node is its standing entries, laid over each other."""

import json
import logging
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import ValidationError

from geoat_edge.alerts.rules import read_rules
from geoat_edge.analysis.selection import matching
from geoat_edge.core.errors import UsageError, first_problem
from geoat_edge.core.files import read_toml
from geoat_edge.core.messages import Orders
from geoat_edge.fleet.orders import OrderedSettings, Wanted
from geoat_edge.privacy import shown_labels
from geoat_edge.settings import RuleSettings
from geoat_hub.fleet.keyring import Keyring
from geoat_hub.hub import Hub

log = logging.getLogger(__name__)

Kind = Literal["settings", "model", "map", "note"]
# A `staged` entry counts only for the nodes of its stages so far.
State = Literal["standing", "staged", "stopped", "withdrawn"]
LONGEST_PATTERN = 2000
LARGEST_WANTED = 100_000  # the rest of an order is for its signature and keys


class Entry(NamedTuple):
    number: int
    pattern: str
    kind: Kind
    content: dict[str, Any]
    members: frozenset[str] | None

    def covers(self, node: str) -> bool:
        return names(self.pattern, node) if self.members is None else node in self.members


def names(pattern: str, node: str) -> bool:
    return bool(matching([node], [part.strip() for part in pattern.split(",")]))


def standing(hub: Hub) -> list[Entry]:
    entries = []
    for row in hub.database.rows("SELECT * FROM fleet_log WHERE state IN ('standing', 'staged') ORDER BY 1"):
        members = None
        if row["state"] == "staged":
            rows = hub.database.rows("SELECT node FROM fleet_members WHERE rollout = ?", (row["number"],))
            members = frozenset(node for (node,) in rows)
        entries.append(Entry(row["number"], row["pattern"], row["kind"], json.loads(row["content"]), members))
    return entries


def wanted_of(node: str, entries: Iterable[Entry]) -> Wanted:
    wanted: dict[str, Any] = {"settings": {}}
    for entry in entries:
        if entry.covers(node):
            is_settings = entry.kind == "settings"
            wanted[entry.kind] = (
                _laid_over(wanted["settings"], **entry.content) if is_settings else entry.content
            )
    return Wanted.model_validate(wanted)


def _laid_over(earlier: dict[str, Any], changes: dict[str, Any], reset: list[str]) -> dict[str, Any]:
    """Thresholds and withheld classes add up, so that a second order does not undo the first."""
    earlier = {key: value for key, value in earlier.items() if key not in reset}
    later = earlier | changes
    if "threshold" in changes:
        pairs = [*earlier.get("threshold", {}).items(), *changes["threshold"].items()]
        later["threshold"] = dict({label.casefold(): (label, score) for label, score in pairs}.values())
    if "withhold" in changes:
        labels = [*earlier.get("withhold", []), *changes["withhold"]]
        later["withhold"] = list({label.casefold(): label for label in labels}.values())
    return later


def write_entry(
    hub: Hub, who: str, pattern: str, kind: Kind, text: str, content: object, state: State | None
) -> int:
    if not (pattern.strip() and len(pattern) <= LONGEST_PATTERN and pattern.isprintable()):
        raise UsageError(f"name the nodes in up to {LONGEST_PATTERN} characters, such as pole-17 or 'bus-*'")
    row = (time.time(), who, pattern.strip(), kind, text, json.dumps(content), state)
    with hub.database.writing() as sql:
        number = sql.execute("INSERT INTO fleet_log VALUES (NULL, ?, ?, ?, ?, ?, ?, ?)", row).lastrowid
    assert number
    return number


def write_note(hub: Hub, who: str, pattern: str, text: str) -> None:
    """Every change of what is wanted comes with a new entry, which is how the serving hub notices it."""
    write_entry(hub, who, pattern, "note", text, None, None)
    log.info("%s", text)


def require_key(hub: Hub) -> None:
    if not Keyring(hub.folder).all():
        raise UsageError(
            "the hub has no key yet; give each node the output of `geoat-hub key` as --fleet-key"
        )


def order_settings(
    hub: Hub, who: str, pattern: str, changes: Mapping[str, Any], reset: Sequence[str] = ()
) -> int:
    """Gives the entry's number. Both take keys of `OrderedSettings`; `reset` ones go back to the config."""
    require_key(hub)
    try:
        checked = OrderedSettings.model_validate(changes).model_dump(exclude_none=True)
    except ValidationError as error:
        raise UsageError(first_problem(error)) from None
    if unknown := set(reset) - set(keys := OrderedSettings.model_fields):
        raise UsageError(f"cannot reset {min(unknown)!r}; an order has {', '.join(keys)}")
    if not (checked or reset):
        raise UsageError(f"there is nothing to order; give one of {', '.join(keys)}")
    _check(Wanted(settings=OrderedSettings(**checked)), _classes_of(hub, pattern))
    with hub.database.writing():
        content = {"changes": checked, "reset": list(reset)}
        number = write_entry(hub, who, pattern, "settings", _described(checked, reset), content, "standing")
        for wanted in distinct_wants(hub, pattern):
            _check(wanted)
    return number


def distinct_wants(hub: Hub, pattern: str) -> list[Wanted]:
    entries, nodes = standing(hub), hub.database.rows("SELECT node FROM nodes")
    wants = (wanted_of(node, entries) for (node,) in nodes if names(pattern, node))
    return list({wanted.model_dump_json(): wanted for wanted in wants}.values())


def withdraw(hub: Hub, who: str, number: int | None = None) -> None:
    """Takes back that entry, or else the last roll-out."""
    with hub.database.writing() as sql:
        last_rollout = "SELECT max(number) FROM fleet_log WHERE kind IN ('model', 'map')"
        if (number := hub.database.value(last_rollout) if number is None else number) is None:
            raise UsageError("nothing has been rolled out; give an order's number, or --all")
        entry = sql.execute(
            "SELECT * FROM fleet_log WHERE number = ? AND state NOTNULL", (number,)
        ).fetchone()
        if not entry:
            raise UsageError(f"there is no order {number}; `geoat-hub orders` lists them")
        if entry["state"] not in ("standing", "staged"):
            raise UsageError(f"order {number} is rolled back already; give another's number, or --all")
        sql.execute("UPDATE fleet_log SET state = 'withdrawn' WHERE number = ?", (number,))
        write_note(hub, who, entry["pattern"], f"rolled back order {number}: {entry['text']}")


def withdraw_all(hub: Hub, who: str) -> None:
    with hub.database.writing() as sql:
        sql.execute("UPDATE fleet_log SET state = 'withdrawn' WHERE state IN ('standing', 'staged')")
        write_note(hub, who, "*", "rolled back every order: each node goes back to its own config")


def rotate_key(hub: Hub, who: str) -> None:
    write_note(hub, who, "*", f"rotated the key to {Keyring(hub.folder).present(rotate=True).public.id}")


def followers(hub: Hub, pattern: str) -> dict[str, Orders]:
    """The matching nodes that obey this hub, and what their health last said of orders."""
    ids = {key.public.id for key in Keyring(hub.folder).all()}
    query = "SELECT node, json_extract(health, '$.orders') AS orders FROM nodes WHERE orders NOTNULL"
    found = {node: Orders.model_validate_json(text) for node, text in hub.database.rows(query)}
    return {node: orders for node, orders in found.items() if orders.key in ids and names(pattern, node)}


def _classes_of(hub: Hub, pattern: str) -> list[str] | None:
    """Of any of these nodes, or of a model on its way to them. None unless each has told its own."""
    nodes = followers(hub, pattern)
    if not nodes or any(orders.classes is None for orders in nodes.values()):
        return None
    known = [label for orders in nodes.values() for label in orders.classes or ()]
    for entry in standing(hub):
        if entry.kind == "model" and any(names(entry.pattern, node) for node in nodes):
            known += entry.content["labels"]
    return list(dict.fromkeys(known))


def _check(wanted: Wanted, classes: list[str] | None = None) -> None:
    """What the hub can know. Only the node knows its zone."""
    named = [*(wanted.settings.withhold or ()), *(wanted.settings.threshold or ())]
    if classes and (unknown := shown_labels(named, classes)):
        raise UsageError(
            f"these nodes' models have no class {unknown[0]!r}, so nothing is ordered; "
            f"they have {', '.join(classes)}"
        )
    if len(json.dumps(wanted.model_dump_json(), ensure_ascii=False).encode()) > LARGEST_WANTED:
        raise UsageError(f"a node's order would have over {LARGEST_WANTED // 1000} kB")
    if not (text := wanted.settings.rules):
        return
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "rules.toml")).write_bytes(text.encode())
        settings = RuleSettings(rules=path, timezone="UTC", withhold=tuple(wanted.settings.withhold or ()))
        try:
            read_rules(settings, classes or list(_texts_in(read_toml(path, "rule file")[0])))
        except UsageError as error:
            raise UsageError(str(error).replace(str(path), "the rule file")) from None


def _texts_in(value: object) -> Iterable[str]:
    if isinstance(value, str):
        yield value.strip()
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)


def _described(changes: Mapping[str, Any], reset: Sequence[str]) -> str:
    def phrase(key: str, value: Any) -> str:
        if key == "threshold":
            return "threshold " + ", ".join(f"{label}={score:g}" for label, score in value.items())
        if key == "rules":
            return "new rules" if value.strip() else "no rules"
        if key == "withhold":
            return f"withhold {', '.join(value)}"
        return f"coarsen {value:g} m" if key == "coarsen" else f"{key} {'on' if value else 'off'}"

    return "; ".join([*(f"reset {key}" for key in reset), *(phrase(*pair) for pair in changes.items())])
