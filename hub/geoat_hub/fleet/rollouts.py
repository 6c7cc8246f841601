"""Takes a model or a map through its stages. All of a roll-out's state is in the database."""

import math
import sqlite3
import time
from typing import Any, NamedTuple

from pydantic import BaseModel, Field

from geoat_edge.core.errors import UsageError
from geoat_edge.core.messages import WINDOW_S, Health, Orders
from geoat_edge.fleet.orders import OrderedMap, OrderedModel
from geoat_edge.privacy import shown_labels
from geoat_hub.fleet.figures import FEWEST_TAGS, Span, measure, objection
from geoat_hub.fleet.keyring import Keyring
from geoat_hub.fleet.overview import node_rows
from geoat_hub.fleet.wishes import (
    Kind,
    distinct_wants,
    followers,
    names,
    require_key,
    write_entry,
    write_note,
)
from geoat_hub.hub import Hub
from geoat_hub.notifications.notices import note

HUB = "the hub"
PAST_S = 3600
SECOND_STAGE = 0.25
TROUBLED_SHARE = 0.05  # any one of the first few, but not one bad card among 200
STRAGGLERS_S = 3600
LONGEST_STAGE_S = 86400
SHORT_LIFE_S, MOST_SHORT_LIVES = 600, 1
# Faults that come and go with the street, whatever the model.
_UNRELATED = ("broker.", "outbox.", "gps.", "clock.", "orders.", "fiware.", "clips.")


class Plan(BaseModel):
    first: int = Field(default=3, ge=1, le=5000)
    watch: float = Field(
        default=15, gt=0, le=720, description="Minutes of windows from each node of a stage."
    )
    at_once: bool = False


class Seen(BaseModel):
    """What the hub has noted of a node in a roll-out."""

    ordered: float
    old_model: str
    old_faults: list[str]
    started: float
    dropped_windows: int
    serial: int | None = None
    began: float | None = None
    model: str | None = None
    short_lives: int = 0


class Node(NamedTuple):
    health: Health
    online: bool
    last_seen: float
    serial: int | None


def check_room(hub: Hub) -> None:
    require_key(hub)
    if number := hub.database.value("SELECT number FROM fleet_log WHERE state = 'staged'"):
        raise UsageError(f"order {number} is still rolling out; wait for it, or run `geoat-hub rollback`")


def check_takers(hub: Hub, pattern: str, kind: Kind, plan: Plan) -> None:
    """Stages need a node to begin with, though it may be off for now."""
    if plan.at_once:
        return
    if not (nodes := followers(hub, pattern)):
        raise UsageError(
            f"no node that has this hub's key matches {pattern!r:.200}; "
            "for nodes that are yet to come, roll out --at-once"
        )
    # A refusal that has just been rolled back still stands in the node's health.
    refusing = {row["node"] for row in node_rows(hub, pattern) if row["refused"]}
    hindrances = {
        node: _hindrance(orders if node in refusing else orders.model_copy(update={"refused": None}), kind)
        for node, orders in nodes.items()
    }
    if all(hindrances.values()):
        node, why = min(hindrances.items())
        raise UsageError(f"none of these nodes can take it: {node} {why}")


def _hindrance(orders: Orders, kind: Kind) -> str | None:
    if orders.refused:
        return f"refuses an earlier order ({orders.refused}); roll that back first"
    return "has a model in its config" if orders.pinned and kind == "model" else None


def start(hub: Hub, who: str, pattern: str, what: OrderedModel | OrderedMap, plan: Plan) -> int:
    kind: Kind = "model" if isinstance(what, OrderedModel) else "map"
    with hub.database.writing() as sql:
        check_room(hub)
        check_takers(hub, pattern, kind, plan)
        for wanted in distinct_wants(hub, pattern):
            if isinstance(what, OrderedModel) and (
                lost := shown_labels(wanted.settings.withhold or [], what.labels)
            ):
                raise UsageError(
                    f"an order withholds {lost[0]!r}, and the model has no such class; reset withhold first"
                )
        text = f"{kind} {what.name}" + (", to all at once" if plan.at_once else "")
        number = write_entry(
            hub, who, pattern, kind, text, what.model_dump(), "standing" if plan.at_once else "staged"
        )
        if not plan.at_once:
            row = (number, plan.first, plan.watch * 60, time.time())
            sql.execute(
                "INSERT INTO fleet_rollouts VALUES (?, ?, ?, 0, ?, 'waiting for the hub to serve')", row
            )
    return number


class Steward:
    """Call `step` after the orders of the log as it stands have been issued."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._next_look = 0.0

    def step(self) -> None:
        query = "SELECT * FROM fleet_log JOIN fleet_rollouts USING (number) WHERE state = 'staged'"
        if not (rows := self._hub.database.rows(query)) or not self._hub.hearing_since:
            return
        rollout, nodes = rows[0], self._nodes()
        if not rollout["stage"]:
            return self._widen(rollout, nodes, {})
        members = self._observe(rollout, nodes)
        troubles = self._troubles(members, nodes)
        if len(troubles) > TROUBLED_SHARE * len(members):
            return self._stop(
                rollout, "; ".join(f"{node} {text}" for node, text in list(troubles.items())[:3])
            )
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + max(2, rollout["watch_s"] / 30)
            self._judge(rollout, nodes, members, troubles)

    def _nodes(self) -> dict[str, Node]:
        silent_before = time.time() - self._hub.settings.silent_after
        query = "SELECT * FROM nodes LEFT JOIN fleet_orders USING (node) WHERE health NOTNULL"
        return {
            row["node"]: Node(
                Health.model_validate_json(row["health"]),
                not row["offline"] and (row["last_seen"] or 0) > silent_before,
                row["last_seen"] or 0,
                row["serial"],
            )
            for row in self._hub.database.rows(query)
        }

    def _observe(self, rollout: sqlite3.Row, nodes: dict[str, Node]) -> dict[str, tuple[int, Seen]]:
        """Each member's stage, and what is known of it by now."""
        members, changed = {}, []
        for row in self._hub.database.rows(
            "SELECT * FROM fleet_members WHERE rollout = ?", (rollout["number"],)
        ):
            seen, node = Seen.model_validate_json(row["seen"]), nodes.get(row["node"])
            if not (node and (orders := node.health.orders)):
                continue
            now = node.health.time.timestamp()
            seen.serial = seen.serial or node.serial
            if abs((started := now - node.health.uptime_s) - seen.started) > 3:
                seen.short_lives += seen.ordered < seen.started and started - seen.started < SHORT_LIFE_S
                seen.started, seen.dropped_windows = started, 0
            if not seen.began and seen.serial and (orders.in_force or 0) >= seen.serial:
                seen.began, seen.model, seen.dropped_windows = (
                    now,
                    node.health.model,
                    node.health.dropped_windows,
                )
            members[row["node"]] = row["stage"], seen
            if (text := seen.model_dump_json()) != row["seen"]:
                changed.append((text, rollout["number"], row["node"]))
        if changed:
            with self._hub.database.writing() as sql:
                sql.executemany("UPDATE fleet_members SET seen = ? WHERE rollout = ? AND node = ?", changed)
        return members

    def _troubles(self, members: dict[str, tuple[int, Seen]], nodes: dict[str, Node]) -> dict[str, str]:
        others = [node.health for name, node in nodes.items() if name not in members and node.online]
        elsewhere = [fault.code for health in others for fault in health.fault_details]
        troubles = {}
        for name, (_, seen) in members.items():
            health = nodes[name].health
            assert health.orders
            new = [
                fault.text
                for fault in health.fault_details
                if not (fault.code.startswith(_UNRELATED) or fault.code in seen.old_faults)
                and (seen.began or fault.code.startswith("model."))
                and elsewhere.count(fault.code) <= len(others) / 2
            ]
            # A typo in a later order's settings is not this roll-out's fault.
            if (
                health.orders.refused
                and not seen.began
                and (health.orders.received or 0) >= (seen.serial or math.inf)
            ):
                troubles[name] = f"refused it ({health.orders.refused})"
            elif new:
                troubles[name] = f"has a new fault ({new[0]})"
            elif seen.short_lives > MOST_SHORT_LIVES:
                troubles[name] = "keeps restarting"
            elif seen.began and health.dropped_windows > seen.dropped_windows:
                troubles[name] = "drops windows"
        return troubles

    def _judge(
        self,
        rollout: sqlite3.Row,
        nodes: dict[str, Node],
        members: dict[str, tuple[int, Seen]],
        troubles: dict[str, str],
    ) -> None:
        hub, now, since, number = self._hub, time.time(), rollout["stage_since"], rollout["stage"]
        stage = {name: seen for name, (at, seen) in members.items() if at == number and name not in troubles}
        if not stage:
            return self._widen(rollout, nodes, members)
        # Silence while the hub was not listening says nothing.
        heard_since, limit_s = hub.hearing_since or now, hub.settings.silent_after
        lost = [name for name in stage if now - max(nodes[name].last_seen, heard_since) > limit_s]
        if len(lost) > len(stage) / 2:
            return self._stop(
                rollout, f"{len(lost)} of {len(stage)} nodes have fallen silent, such as {lost[0]}"
            )
        spans = {
            name: (Span(since - PAST_S, since), Span(since, now)) for name in nodes if name not in members
        }
        for name, seen in stage.items():
            # A clock that is years off would have the whole store read.
            if (
                seen.began
                and abs(nodes[name].health.time.timestamp() - nodes[name].last_seen) < LONGEST_STAGE_S
            ):
                after = Span(seen.began, nodes[name].health.time.timestamp() + PAST_S, seen.model)
                spans[name] = Span(seen.ordered - PAST_S, seen.ordered, seen.old_model), after
        changes = measure(hub, spans) if spans.keys() & stage.keys() else {}
        changed = {name: change for name, change in changes.items() if name in stage}
        others = [change for name, change in changes.items() if name not in stage]
        needed = math.ceil(rollout["watch_s"] / WINDOW_S)
        watched = {name for name, change in changed.items() if change.after.windows >= needed}
        awaited = any(nodes[name].online for name in stage.keys() - watched)
        progress = (
            f"{len(changed)} of {len(stage)} nodes have it, and {len(watched)} have been watched long enough"
        )
        if len(watched) > len(stage) / 2 and (not awaited or now - since > rollout["watch_s"] + STRAGGLERS_S):
            if reason := objection(list(changed.values()), others, is_map := rollout["kind"] == "map"):
                return self._stop(rollout, f"its nodes had {reason}")
            if is_map or number > 1 or sum(change.after.tags for change in changed.values()) >= FEWEST_TAGS:
                return self._widen(rollout, nodes, members)
            progress = "its nodes have yet to hear something"
        if now - since > LONGEST_STAGE_S and now - heard_since > limit_s:
            return self._stop(rollout, f"after a day, {progress}")
        self._say(rollout, f"stage {number}: {progress}")

    def _widen(self, rollout: sqlite3.Row, nodes: dict[str, Node], members: dict[str, Any]) -> None:
        number, stage = rollout["number"], rollout["stage"] + 1 if members else 1
        ids = {key.public.id for key in Keyring(self._hub.folder).all()}
        ready = [
            name
            for name, node in nodes.items()
            if name not in members
            and names(rollout["pattern"], name)
            and node.online
            and (orders := node.health.orders)
            and orders.key in ids
            and not _hindrance(orders, rollout["kind"])
        ]
        if not (ready or members):
            if time.time() - max(rollout["stage_since"], self._hub.hearing_since or 0) > LONGEST_STAGE_S:
                return self._stop(rollout, "for a day, no node that can take it has been online")
            return self._say(rollout, "waiting for a node that is online and can take it")
        if not ready:
            return self._end(rollout, "standing", "has passed every stage, and is for all its nodes now")
        total = len(ready) + len(members)
        count = min(rollout["first"], max(1, total // 2))
        if stage > 1:
            quarter = math.ceil(SECOND_STAGE * total) - len(members)
            count = quarter if stage == 2 and quarter > 0 else total
        chosen = self._best_witnesses(ready, nodes)[:count]
        with self._hub.database.writing() as sql:
            if self._still_runs(rollout):
                rows = [(number, name, stage, _first_seen(nodes[name]).model_dump_json()) for name in chosen]
                sql.executemany("REPLACE INTO fleet_members VALUES (?, ?, ?, ?)", rows)
                update = "UPDATE fleet_rollouts SET stage = ?, stage_since = ?, progress = ? WHERE number = ?"
                sql.execute(update, (stage, time.time(), f"stage {stage} has begun", number))
                shown = ", ".join(chosen) if len(chosen) <= 5 else f"{len(chosen)} nodes"
                write_note(
                    self._hub, HUB, rollout["pattern"], f"order {number} goes to {shown} in stage {stage}"
                )

    def _best_witnesses(self, ready: list[str], nodes: dict[str, Node]) -> list[str]:
        """Those without faults that have heard the most, since on them a change shows soonest."""
        past = Span(time.time() - PAST_S, time.time())
        heard = measure(self._hub, dict.fromkeys(ready, (past, past)))
        return sorted(
            ready, key=lambda name: (len(nodes[name].health.faults), -heard[name].before.tags, name)
        )

    def _stop(self, rollout: sqlite3.Row, reason: str) -> None:
        self._end(rollout, "stopped", f"is stopped at stage {rollout['stage']} and rolled back: {reason}")

    def _end(self, rollout: sqlite3.Row, state: str, outcome: str) -> None:
        with self._hub.database.writing() as sql:
            if self._still_runs(rollout):
                sql.execute("UPDATE fleet_log SET state = ? WHERE number = ?", (state, rollout["number"]))
                text = f"order {rollout['number']} ({rollout['text']}) {outcome}"
                write_note(self._hub, HUB, rollout["pattern"], text)
                note(self._hub, "hub", None, text)

    def _still_runs(self, rollout: sqlite3.Row) -> bool:
        """A command may have rolled it back meanwhile."""
        return (
            self._hub.database.value("SELECT state FROM fleet_log WHERE number = ?", (rollout["number"],))
            == "staged"
        )

    def _say(self, rollout: sqlite3.Row, progress: str) -> None:
        if progress != rollout["progress"]:
            self._hub.database.write(
                "UPDATE fleet_rollouts SET progress = ? WHERE number = ?", (progress, rollout["number"])
            )


def _first_seen(node: Node) -> Seen:
    health = node.health
    return Seen(
        ordered=max(time.time(), health.time.timestamp()),
        old_model=health.model,
        old_faults=[fault.code for fault in health.fault_details],
        started=health.time.timestamp() - health.uptime_s,
        dropped_windows=health.dropped_windows,
    )
