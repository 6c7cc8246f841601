"""When nodes did not measure."""

from geoat_edge.analysis.database import Row, literals, rows
from geoat_edge.analysis.rollups import OUTAGE_S, joined_runs
from geoat_edge.analysis.sums import Sums

MAX_OUTAGES = 100


def outages(sums: Sums) -> list[Row]:
    """Each node's longest, in order of time. `of` is how many it has in all."""
    first, last, nodes = sums.selection.first, sums.selection.last, sums.selection.nodes
    openings = [sums.selection.expected_from(node) for node in nodes]
    return rows(
        sums.source.db,
        f"""
        WITH runs AS MATERIALIZED ({joined_runs(sums.tables["runs"])}),
        live AS (
            SELECT node, greatest(t, {first}) AS t, least(until, {last}) AS until FROM runs
            WHERE NOT dead AND until > {first} AND t < {last}
            UNION ALL SELECT node, edge, edge
            FROM (SELECT unnest([{literals(nodes * 2)[1:-1]}]) AS node,
                unnest({openings + [last] * len(nodes)}::DOUBLE[]) AS edge)),
        gaps AS (
            SELECT node, t AS stop, max(until) OVER (PARTITION BY node ORDER BY t, until
                ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING) AS since FROM live),
        longest AS (
            SELECT *, count(*) OVER (PARTITION BY node) AS total FROM gaps WHERE stop - since >= {OUTAGE_S}
            QUALIFY row_number() OVER (PARTITION BY node ORDER BY stop - since DESC, since) <= {MAX_OUTAGES})
        SELECT g.node, since AS start, stop AS "end", total AS "of",
            CASE WHEN sum(least(until, stop) - greatest(t, since)) FILTER (t IS NOT NULL) > (stop - since) / 2
                THEN 'dead microphone' ELSE 'no records' END AS cause
        FROM longest AS g LEFT JOIN runs AS r ON r.node = g.node AND dead AND until > since AND t < stop
        GROUP BY g.node, since, stop, total ORDER BY since, g.node""",
    )
