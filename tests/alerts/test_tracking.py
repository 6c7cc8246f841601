import random
from datetime import datetime, timedelta, timezone

import pytest
from hypothesis import given
from hypothesis import strategies as st

from geoat_edge.alerts.rules import Rule
from geoat_edge.alerts.tracker import AlertTracker
from geoat_edge.core.faults import FaultRegister
from geoat_edge.core.zones import zone_named
from tests.support.sample_records import NOON, sample_record

THRESHOLDS = {"Siren": 0.5, "Music": 0.5}


def tracker_of(faults=None, **rule):
    tracker = AlertTracker(faults or FaultRegister())
    tracker.use([Rule(name="rule", **rule)], zone_named("Europe/Helsinki"))
    return tracker


def alerts_of(records, **rule):
    """Each alert with the number of the window that brought it."""
    tracker = tracker_of(**rule)
    found = [(at, alert) for at, record in enumerate(records) for alert in tracker.add(record, THRESHOLDS)]
    return found + [(len(records), alert) for alert in tracker.close("stopped")]


def moments(records, **rule):
    return [(at, alert.reason or "start") for at, alert in alerts_of(records, **rule)]


def levels(values, **fields):
    return [sample_record(index, level=level, **fields) for index, level in enumerate(values)]


def scores(values, label="Siren"):
    return [sample_record(index, {label: score}) for index, score in enumerate(values)]


def test_a_siren_starts_with_its_first_window_and_its_end_tells_of_all_of_it():
    (first, start), (last, end) = alerts_of(scores([0.1, 0.6, 0.4, 0.9, 0.1]), labels=["Siren"])
    assert (first, start.id, last, end.id) == (1, "pole-1/run/1/rule/start", 4, "pole-1/run/1/rule/end")
    assert [(time - NOON).seconds for time in (start.start, start.time, end.start, end.time)] == [
        10,
        20,
        10,
        40,
    ]
    assert (start.tags[0].score, end.tags[0].score, end.duration_s, end.LAeq) == (0.6, 0.9, 30, 60)


def test_the_mean_is_one_of_energy_over_the_whole_span():
    (at, start), _ = alerts_of(levels([50] * 6 + [73] * 6), LAeq_over=70, minutes=1)
    assert (at, start.LAeq, start.duration_s) == (8, 70.01, 60)
    assert moments(levels([80] * 5), LAeq_over=70, minutes=1) == []


def test_a_level_that_wavers_at_the_limit_gives_one_alert():
    wavering = random.Random(0)
    records = levels([70 + wavering.uniform(-2, 2) for _ in range(2000)])
    assert [state for _, state in moments(records, LAeq_over=70)] == ["start", "stopped"]


def test_a_level_just_below_the_limit_ends_the_alert_at_its_true_time():
    _, (at, end) = alerts_of(levels([71] + [69] * 100), LAeq_over=70)
    assert (at, end.reason, end.time, end.LAeq) == (30, "ceased", NOON + timedelta(seconds=10), 71)


def test_a_peak_holds_for_the_rules_minutes():
    assert moments(levels([50, 90, 50, 50]), LAFmax_over=85) == [(1, "start"), (2, "ceased")]
    assert moments(levels([50, 90] + [50] * 9), LAFmax_over=85, minutes=1) == [(1, "start"), (7, "ceased")]


def test_a_class_that_comes_within_the_minutes_of_a_peak_raises_the_alert():
    records = [sample_record(0, level=90), sample_record(1), sample_record(2, {"Siren": 0.9})]
    (at, start), _ = alerts_of(records, labels=["Siren"], LAFmax_over=85, minutes=1)
    assert (at, start.LAFmax, start.start) == (2, 95, NOON)


@pytest.mark.parametrize("minutes", [None, 1])
def test_a_mean_at_the_limit_is_not_over_it(minutes):
    assert moments(levels([55] * 6), LAeq_over=55, minutes=minutes) == []
    assert moments(levels([55.01] * 6), LAeq_over=55, minutes=minutes)


def test_a_class_must_last_its_minutes_but_may_pause():
    song = [0.9] * 12 + [0.1] * 2
    assert moments(scores(song * 3, "Music"), labels=["Music"], minutes=5)[0] == (29, "start")
    assert moments(scores((song + [0.1] * 9) * 9, "Music"), labels=["Music"], minutes=5) == []


def test_all_conditions_must_hold():
    records = [sample_record(0, {"Music": 0.9}, 50), sample_record(1, {"Siren": 0.9}, 70)]
    assert moments(records, labels=["Music"], LAeq_over=55) == []


@pytest.mark.parametrize(("month", "day", "hours"), [(3, 27, 7), (10, 30, 9), (1, 2, 8)])
def test_a_night_has_its_true_length_when_the_clocks_change(month, day, hours):
    evening = datetime(2027, month, day, 19, tzinfo=timezone.utc)
    _, (_, end) = alerts_of(levels([60] * 360 * 11, first=evening), LAeq_over=55, hours="23:00-07:00")
    assert (end.reason, end.duration_s, end.time.astimezone(zone_named("Europe/Helsinki")).hour) == (
        "hours", hours * 3600, 7,
    )  # fmt: skip


@pytest.mark.parametrize("step", [timedelta(days=400), timedelta(hours=-1)])
def test_a_clock_that_is_set_neither_ends_nor_stretches_an_alert(step):
    records = levels([80] * 3) + levels([80] * 6, first=NOON + step)[3:]
    _, (_, end) = alerts_of(records, LAeq_over=70)
    assert (end.start, end.time - end.start, end.duration_s) == (NOON + step, timedelta(minutes=1), 60)


def test_a_dead_microphone_and_a_pause_between_recordings_end_an_alert():
    dead = [sample_record(0, level=80), sample_record(1, level=80, flags=["stuck"])]
    assert moments(dead, LAeq_over=70) == [(0, "start"), (1, "no_input")]
    files = [sample_record(index, level=80, file=f"{index}.wav", offset_s=0) for index in (0, 1, 60)]
    assert moments(files, LAeq_over=70) == [(0, "start"), (2, "no_input"), (2, "start"), (3, "stopped")]


def test_a_rule_in_another_unit_is_a_fault_until_the_node_is_calibrated():
    tracker = tracker_of(faults := FaultRegister(), LAeq_over=70)
    assert tracker.add(sample_record(0, level=-5, unit="dBFS"), THRESHOLDS) == []
    assert [fault.code for fault in faults.active()] == ["rules.unit"]
    assert tracker.add(sample_record(1, level=80), THRESHOLDS) and not faults.active()


def test_a_changed_rule_ends_its_alert_and_is_judged_at_once_on_what_was_heard():
    tracker, records = tracker_of(LAeq_over=70, minutes=1), levels([80] * 8)
    assert [alert.state for record in records[:7] for alert in tracker.add(record, THRESHOLDS)] == ["start"]
    assert tracker.use(tracker.rules, None) == []
    assert tracker.use([Rule(name="rule", LAeq_over=75, minutes=1)], None)[0].reason == "rule_changed"
    assert tracker.add(records[7], THRESHOLDS)[0].state == "start"


@given(st.lists(st.tuples(st.floats(60, 80), st.floats(0, 1), st.sampled_from([[], [], ["dead"], ["gap"]]))))
def test_every_start_has_one_end_and_every_window_that_holds_is_in_an_alert(windows):
    records = [
        sample_record(index, {"Siren": score}, round(level, 2), flags=flags)
        for index, (level, score, flags) in enumerate(windows)
    ]
    alerts = [alert for _, alert in alerts_of(records, labels=["Siren"], LAeq_over=70)]
    assert [alert.state for alert in alerts] == ["start", "end"] * (len(alerts) // 2)
    for record in records:
        if record.tags and record.level.LAeq > 70 and "dead" not in record.flags:
            assert sum(end.start <= record.start < end.time for end in alerts[1::2]) == 1
