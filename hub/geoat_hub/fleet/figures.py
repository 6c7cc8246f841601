"""How nodes have done before and after a change, and whether that is as it should be."""

from collections.abc import Mapping, Sequence
from statistics import median
from typing import NamedTuple

from geoat_edge.analysis.database import literal
from geoat_hub.hub import Hub

FEWEST_TAGS = 3  # that tell a deaf model from a quiet street
TAGS_FALL, TAGS_RISE = 4, 3  # factors; a rise must also add a tag a window
LATENCY_RISE, LATENCY_MARGIN_MS = 2, 500
CONTEXT_FALL = 0.2
_QUIET_RATE = 0.05  # tags a window; keeps the ratio of two quiet spans near 1


class Span(NamedTuple):
    """With `model`, only what that model did counts."""

    first: float
    last: float
    model: str | None = None


class Figures(NamedTuple):
    windows: int = 0
    tags: int = 0
    placed: int = 0
    with_context: int = 0
    latency_ms: float | None = None


class Change(NamedTuple):
    before: Figures
    after: Figures


def measure(hub: Hub, spans: Mapping[str, tuple[Span, Span]]) -> dict[str, Change]:
    """For each node, over its span before and its span after."""
    flat = [(node, phase, span) for node, pair in spans.items() for phase, span in enumerate(pair)]
    first, last = min(span.first for *_, span in flat), max(span.last for *_, span in flat)
    rows = ", ".join(
        f"({literal(node)}, {phase}, {span.first}::DOUBLE, {span.last}::DOUBLE, {literal(span.model or '')})"
        for node, phase, span in flat
    )
    with hub.store.reading() as reader:

        def grouped(table: str, time: str, columns: str, condition: str) -> dict[tuple[str, int], list]:
            query = f"""SELECT node, phase, {columns} FROM {reader.table(table, list(spans), first, last)}
                JOIN (VALUES {rows}) spans(node, phase, since, until, only_model) USING (node)
                WHERE "{time}" >= to_timestamp({first}) AND epoch("{time}") BETWEEN since AND until
                AND only_model IN ('', model) AND {condition} GROUP BY ALL"""
            return {(node, phase): cells for node, phase, *cells in reader.db.execute(query).fetchall()}

        counts = "count(*), sum(len(tags)), count(lat), count(*) FILTER (context != 'none')"
        heard = grouped(
            "windows", "start", counts, "file ISNULL AND NOT list_has_any(flags, ['dead', 'stuck'])"
        )
        latencies = grouped("health", "time", "median(latency_ms)", "true")

    def figures(node: str, phase: int) -> Figures:
        return Figures(*heard.get((node, phase), [0] * 4), *latencies.get((node, phase), [None]))

    return {node: Change(figures(node, 0), figures(node, 1)) for node in spans}


def expected_tags(changed: Sequence[Change], others: Sequence[Change]) -> float | None:
    """Each node's own rate, moved as that of the others has; or theirs, for a node without a past."""
    steady = [change for change in others if change.before.windows and change.after.windows]
    drift = 1.0
    if steady:
        before, after = (_rate(side) + _QUIET_RATE for side in zip(*steady, strict=True))
        drift = after / before
    theirs = [change.after for change in others if change.after.windows]
    if not theirs and not any(change.before.windows for change in changed):
        return None
    usual = _rate(theirs) if theirs else _rate([change.before for change in changed])
    return sum(
        after.windows * (_rate([before]) * drift if before.windows else usual) for before, after in changed
    )


def objection(changed: Sequence[Change], others: Sequence[Change], is_map: bool) -> str | None:
    """Why the change must not go on."""
    tags, windows = sum(after.tags for _, after in changed), sum(after.windows for _, after in changed)
    if (expected := expected_tags(changed, others)) is not None:
        too_few = expected >= FEWEST_TAGS and tags < expected / TAGS_FALL
        if too_few or tags > TAGS_RISE * expected + windows:
            return f"{tags} tags in {windows} windows, where about {expected:.0f} were to be expected"
    latency = _latency([change.after for change in changed])
    usual, now = (_latency([change[side] for change in others]) for side in (0, 1))
    own = _latency([change.before for change in changed])
    due = own * (now / usual if usual and now else 1) if own else now
    if latency and due and latency > LATENCY_RISE * due + LATENCY_MARGIN_MS:
        return f"a latency of {latency:.0f} ms, where about {due:.0f} ms was to be expected"
    before, after = (_context([change[side] for change in changed]) for side in (0, 1))
    if is_map and after is not None and (after == 0 or after < (before or 0) - CONTEXT_FALL):
        return f"a context for {after:.0%} of the windows, against {before or 0:.0%} before"
    return None


def _rate(figures: Sequence[Figures]) -> float:
    return sum(each.tags for each in figures) / sum(each.windows for each in figures)


def _latency(figures: Sequence[Figures]) -> float | None:
    known = [each.latency_ms for each in figures if each.latency_ms is not None]
    return median(known) if known else None


def _context(figures: Sequence[Figures]) -> float | None:
    placed = sum(each.placed for each in figures)
    return sum(each.with_context for each in figures) / placed if placed else None
