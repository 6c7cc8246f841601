from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from geoat_edge.core.messages import Position
from geoat_edge.events import LONGEST_S, EventTracker
from tests.support.sample_records import NOON, sample_record

THRESHOLDS = {"Siren": 0.5, "Dog": 0.5}


def events_of(records):
    tracker = EventTracker(THRESHOLDS)
    return [event for record in records for event in tracker.add(record, record.scores)] + tracker.close()


def siren(index, score=0.9, **fields):
    return sample_record(index, {"Siren": score}, **fields)


def test_an_event_has_its_span_peak_and_energy_mean():
    place = Position(lat=60, lon=25, source="gps")
    (event,) = events_of(
        [siren(0, 0.1), siren(1, 0.6, level=60), siren(2, 0.9, level=70, position=place), siren(3, 0.1)]
    )
    assert (event.id, event.label, event.duration_s) == ("pole-1/run/1/Siren", "Siren", 20)
    assert (event.start, event.end) == (NOON + timedelta(seconds=10), NOON + timedelta(seconds=30))
    assert (event.peak_score, event.position, event.LAeq, event.LAFmax) == (0.9, place, 67.4, 75)


def test_a_score_that_wavers_around_the_threshold_is_one_event():
    scores = [0.45, 0.55, 0.4, 0.55, 0.36, 0.3, 0.45]
    assert [event.duration_s for event in events_of([siren(*pair) for pair in enumerate(scores)])] == [40]


def test_an_event_is_returned_by_the_window_that_ends_it_and_only_once():
    tracker = EventTracker(THRESHOLDS)
    assert tracker.add(siren(0), {"Siren": 0.9, "Dog": 0.9}) == []
    assert [event.label for event in tracker.add(siren(1), {"Siren": 0.1, "Dog": 0.9})] == ["Siren"]
    assert [event.label for event in tracker.close()] == ["Dog"]
    assert tracker.close() == []


@pytest.mark.parametrize(
    "second",
    [
        siren(2),
        siren(0),
        siren(1, model="new"),
        siren(1, unit="dBFS"),
        siren(1, flags=["gap"]),
        siren(1, first=None),
    ],
)
def test_a_break_in_time_model_or_unit_ends_an_event(second):
    assert [event.duration_s for event in events_of([siren(0), second])] == [10, 10]


def test_a_dead_microphone_ends_an_event_and_starts_none():
    assert [event.duration_s for event in events_of([siren(0), siren(1, flags=["dead"])])] == [10]


def test_an_event_goes_on_into_a_file_that_continues_the_last():
    (event,) = events_of([siren(0, file="a.wav", offset_s=50), siren(1, file="b.wav", offset_s=0)])
    assert (event.file, event.offset_s, event.duration_s) == ("a.wav", 50, 20)


def test_an_event_ends_with_its_last_window_despite_the_pauses_between_files():
    (event,) = events_of([siren(index, duration_s=9, file=f"{index}.wav", offset_s=0) for index in range(30)])
    assert (event.duration_s, event.end) == (270, NOON + timedelta(seconds=299))


def test_without_times_events_follow_the_offset_within_one_file():
    windows = [("a", 0), ("a", 10), ("a", 30), ("b", 40)]
    events = events_of([siren(0, first=None, file=file, offset_s=offset) for file, offset in windows])
    assert [(e.file, e.offset_s, e.duration_s, e.end) for e in events] == [
        ("a", 0, 20, None), ("a", 30, 10, None), ("b", 40, 10, None),
    ]  # fmt: skip


def test_a_sound_that_never_stops_comes_in_pieces_that_touch():
    events = events_of([siren(index, 0.4 if index else 0.9) for index in range(130)])
    assert [event.duration_s for event in events] == [LONGEST_S, LONGEST_S, 100]
    assert events[0].end == events[1].start


def test_a_withheld_class_makes_no_event_whatever_its_threshold():
    tracker = EventTracker({"Speech": 0.0})
    assert tracker.add(siren(0), {}) + tracker.close() == []


@given(st.lists(st.floats(0, 1), max_size=150))
def test_every_tagged_window_is_in_exactly_one_event(scores):
    records = [siren(*pair) for pair in enumerate(scores)]
    events = events_of(records)
    assert len({event.id for event in events}) == len(events)
    for record, score in zip(records, scores, strict=True):
        around = sum(event.start <= record.start < event.end for event in events)
        assert around == 1 if score >= 0.5 else around <= (score >= 0.35)
