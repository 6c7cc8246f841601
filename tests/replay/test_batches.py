from types import SimpleNamespace

import pytest

from geoat_edge.replay import batches


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0, monotonic=lambda: clock.now)
    monkeypatch.setattr(batches, "time", clock)
    return clock


@pytest.mark.parametrize(("each_s", "sizes"), [(0, [1, 16, 3]), (0.03, [1, 8, 8, 3]), (1, [1] * 20)])
def test_the_first_record_comes_at_once_and_a_slow_model_holds_none_back(clock, each_s, sizes):
    found = []
    for batch in batches.timed_batches(iter(range(20))):
        found.append(batch)
        clock.now += each_s * len(batch)
    assert [len(batch) for batch in found] == sizes
    assert [item for batch in found for item in batch] == list(range(20))


def test_an_error_loses_nothing_that_came_before_it(clock):
    found = []
    with pytest.raises(ZeroDivisionError):
        for batch in batches.timed_batches(12 // number for number in (4, 3, 2, 0, 1)):
            found += batch
    assert found == [3, 4, 6]
