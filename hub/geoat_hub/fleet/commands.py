"""`geoat-hub key`, `set`, `rollout`, `rollback` and `orders`"""

import getpass
import json
import logging
import os
import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from pydantic import ValidationError

from geoat_edge.core.errors import GeoatError, UsageError, first_problem
from geoat_edge.core.files import read_toml
from geoat_edge.core.flags import with_settings
from geoat_edge.core.program import new_app
from geoat_edge.core.settings import expanded
from geoat_edge.core.text import printable
from geoat_edge.model.catalogue import METAVAR, model_choice
from geoat_edge.settings import RecordSettings
from geoat_hub.settings import DataSettings

if TYPE_CHECKING:
    from geoat_hub.hub import Hub

log = logging.getLogger(__name__)
app = new_app("")
Pattern = Annotated[
    str, typer.Argument(metavar="PATTERN", help="Nodes, such as pole-17, 'bus-*,tram-*' or '*'.")
]
NOTICED_S, ANSWERED_S = 5, 15


def _open(settings: DataSettings, create: bool = False) -> "Hub":
    from geoat_hub.hub import Hub

    return Hub(settings, create)


def _who() -> str:
    return f"{os.environ.get('SUDO_USER') or getpass.getuser()} (command)"


@app.command()
@with_settings
def key(
    settings: DataSettings,
    rotate: Annotated[
        bool, typer.Option("--rotate", help="Make a new key first. Nodes follow by themselves.")
    ] = False,
) -> None:
    """Print the hub's public key, as the file that a node's --fleet-key takes."""
    from geoat_hub.fleet.keyring import Keyring
    from geoat_hub.fleet.wishes import rotate_key

    hub = _open(settings, create=not rotate)
    if rotate:
        rotate_key(hub, _who())
    print(Keyring(hub.folder).present().public.model_dump_json(indent=1))


# These flags are not settings: a GEOAT_WITHHOLD that is meant for a node here must not become an order.
@app.command("set")
@with_settings
def set_(
    pattern: Pattern,
    settings: DataSettings,
    threshold: Annotated[
        list[str] | None, typer.Option(metavar="LABEL=SCORE", help="The score from which a class is tagged.")
    ] = None,
    rules: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Rules, in place of the node's own.")
    ] = None,
    scores: Annotated[
        bool | None, typer.Option("--scores/--no-scores", help="Every class's score in each record.")
    ] = None,
    bands: Annotated[
        bool | None, typer.Option("--bands/--no-bands", help="Third-octave levels in each record.")
    ] = None,
    withhold: Annotated[
        list[str] | None, typer.Option(metavar="LABEL,...", help="Leave these classes out too.")
    ] = None,
    coarsen: Annotated[
        str | None, typer.Option(metavar="METRES", help="Make positions at least this coarse.")
    ] = None,
    reset: Annotated[
        list[str] | None, typer.Option(metavar="KEY,...", help="Leave these to the node's config again.")
    ] = None,
) -> None:
    """Order settings, for the nodes that match now or later. What is not named stays as it is."""
    from geoat_hub.fleet.overview import node_rows
    from geoat_hub.fleet.wishes import order_settings

    given = {"threshold": threshold, "scores": scores, "bands": bands, "coarsen": coarsen}
    given["withhold"] = ",".join(withhold) if withhold else None
    given = {name: value for name, value in given.items() if value is not None}
    try:
        changes = RecordSettings.model_validate({"node": "any", **given}).model_dump(include=set(given))
    except ValidationError as error:
        raise UsageError(f"--{first_problem(error)}") from None
    if rules:
        changes["rules"] = read_toml(expanded(rules), "rule file")[1]
    keys = [name.strip() for names in reset or [] for name in names.split(",")]
    before = node_rows(hub := _open(settings), pattern)
    number = order_settings(hub, _who(), pattern, changes, keys)
    check_refusals(number, before, _await_nodes(hub, pattern, number))


def _await_nodes(hub: "Hub", pattern: str, number: int) -> list[dict[str, Any]]:
    """Waits a moment for the nodes, since they may refuse what the hub cannot check."""
    from geoat_hub.fleet.dispatch import ISSUED
    from geoat_hub.fleet.overview import node_rows

    began = time.monotonic()
    while True:
        rows, is_issued = node_rows(hub, pattern), (hub.recall(ISSUED) or 0) >= number
        awaited = any(row["state"] in ("behind", "working") and not row["offline"] for row in rows)
        if not awaited or time.monotonic() - began > (ANSWERED_S if is_issued else NOTICED_S):
            break
        time.sleep(0.3)
    log.info("order %d: %s", number, _counts(rows))
    if awaited and not is_issued:
        log.warning("it goes out once `geoat-hub serve --mqtt` runs on %s", hub.folder)
    return rows


def check_refusals(number: int, before: list[dict[str, Any]], after: list[dict[str, Any]]) -> None:
    """Blames this order only for what is new. A refused model or map does not hold settings up."""
    from geoat_edge.fleet.orders import OTHERS_APPLY

    earlier, mistaken = {row["node"]: row["refused"] for row in before}, []
    for row in after:
        node, why = row["node"], row["refused"]
        if not why or why.startswith(("model:", "map:")):
            continue
        if why != earlier.get(node):
            raise GeoatError(f"{node} refuses it ({why}); undo it with `geoat-hub rollback {number}`")
        if OTHERS_APPLY in why:
            mistaken.append(row)
            continue
        raise GeoatError(
            f"an earlier order holds it up on {node} ({why}); find that one with `geoat-hub orders`, "
            "and roll it back"
        )
    for row in mistaken[:1]:
        log.warning(
            "it applies, but %s still refuses part of an earlier order (%s)", row["node"], row["refused"]
        )


def _counts(rows: list[dict[str, Any]]) -> str:
    counts = Counter(row["state"] for row in rows)
    return ", ".join(f"{count} {state}" for state, count in counts.items()) or "no such node is known yet"


@app.command()
@with_settings
def rollout(
    pattern: Pattern,
    settings: DataSettings,
    model: Annotated[str | None, typer.Option(metavar=METAVAR, help="A bundle, or a built-in model.")] = None,
    map_: Annotated[
        Path | None, typer.Option("--map", metavar="FILE", help="An OpenStreetMap extract, or a pack.")
    ] = None,
    first: Annotated[
        int, typer.Option(metavar="N", help="Nodes that go first, and at most half of all.")
    ] = 3,
    watch: Annotated[float, typer.Option(metavar="MINUTES", help="How long each stage is watched.")] = 15,
    at_once: Annotated[bool, typer.Option("--at-once", help="No stages, and no automatic stop.")] = False,
) -> None:
    """Send a model or a map in stages. The serving hub stops and rolls back if the first nodes do badly."""
    from geoat_hub.fleet import files, overview, rollouts

    if bool(model) == bool(map_):
        raise UsageError("give either --model or --map")
    try:
        plan = rollouts.Plan(first=first, watch=watch, at_once=at_once)
    except ValidationError as error:
        raise UsageError(f"--{first_problem(error)}") from None
    rollouts.check_room(hub := _open(settings))
    rollouts.check_takers(hub, pattern, "map" if map_ else "model", plan)
    what = files.keep_map(hub, expanded(map_)) if map_ else files.keep_model(hub, model_choice(model or ""))
    number = rollouts.start(hub, _who(), pattern, what, plan)
    count = sum(row["state"] not in ("no key", "other key") for row in overview.node_rows(hub, pattern))
    log.info(
        "order %d: %s, for %d known nodes; `geoat-hub orders` shows how it goes", number, what.name, count
    )


@app.command()
@with_settings
def rollback(
    settings: DataSettings,
    number: Annotated[
        int | None, typer.Argument(metavar="[NUMBER]", max=10**9, min=1, help="Of an order.")
    ] = None,
    everything: Annotated[
        bool, typer.Option("--all", help="Every order: nodes go back to their own config.")
    ] = False,
) -> None:
    """Take back the last roll-out from all its nodes, or the order with this number."""
    from geoat_hub.fleet.wishes import withdraw, withdraw_all

    if everything and number:
        raise UsageError("give either a number or --all")
    withdraw_all(_open(settings), _who()) if everything else withdraw(_open(settings), _who(), number)


@app.command()
@with_settings
def orders(
    settings: DataSettings,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with every node.")] = False,
) -> None:
    """Show who ordered what, and which nodes have not caught up."""
    from geoat_hub.fleet.overview import log_rows, node_rows

    hub = _open(settings)
    nodes, entries = node_rows(hub), log_rows(hub, 10**9)
    if as_json:
        print(json.dumps({"nodes": nodes, "log": entries}))
        return
    for entry in reversed(entries):
        state = f"  [{entry['progress'] or entry['state']}]" if entry["state"] else ""
        head = f"{entry['number']:>4}  {entry['time'][:19]}Z  {entry['who']}  {entry['pattern']}"
        print(printable(f"{head}  {entry['text']}{state}"))
    print(f"Nodes: {_counts(nodes) if nodes else 'none'}")
    for row in nodes:
        if row["state"] != "caught up":
            why = f" ({row['refused']})" if row["refused"] else " (offline)" if row["offline"] else ""
            print(printable(f"  {row['node']}: {row['state']}{why}"))
