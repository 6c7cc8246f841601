"""Taking several windows at a time, without holding any record back for long."""

import itertools
import time
from collections.abc import Iterator
from typing import TypeVar

BATCH_S = 0.25
MOST_IN_A_BATCH = 16

Item = TypeVar("Item")


def timed_batches(items: Iterator[Item]) -> Iterator[list[Item]]:
    """One item, and then as many as can be made and used in `BATCH_S`. An error loses none before it."""
    size = 1
    while True:
        began, batch = time.monotonic(), list[Item]()
        try:
            batch.extend(itertools.islice(items, size))
        except Exception:
            yield batch
            raise
        if not batch:
            return
        yield batch
        each_s = (time.monotonic() - began) / len(batch)
        size = max(1, int(BATCH_S / max(each_s, BATCH_S / MOST_IN_A_BATCH)))
