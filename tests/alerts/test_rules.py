from datetime import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from geoat_edge.alerts.rules import Rule, read_rules
from geoat_edge.core.errors import UsageError
from geoat_edge.core.labels import BUILT_IN_LABELS
from geoat_edge.settings import RuleSettings
from tests.support.shared import REPOSITORY

GOOD = '[[rule]]\nname = "siren"\nlabels = ["Siren"]\n\n[[rule]]\nname = "second"\n'


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    def read(text, encoding="utf-8", **settings):
        path = tmp_path_factory.getbasetemp() / "rules.toml"
        path.write_bytes(text.encode(encoding))
        return read_rules(RuleSettings(rules=path, withhold="Speech", **settings), ["Siren", "Music"])

    return read


@pytest.mark.parametrize("unit", ["dBA", "dB(A)", "dB"])
def test_the_unit_on_a_sound_level_meter_means_db_spl(read, unit):
    assert read(GOOD + f'LAeq_over = 55\nunit = "{unit}"') == read(GOOD + "LAeq_over = 55")


def test_a_file_as_people_type_it_reads_as_a_clean_one(read):
    clean = 'labels = ["Music"]\nLAeq_over = 55.0\nhours = "23:00-07:00"\ndays = ["Fri", "Sat", "Sun"]\n'
    typed = 'labels = "music"\nLAeq_over = 55\nunit = "dbspl"\n'
    typed += 'hours = "23 \u2013 7.00"\ndays = "friday, weekends"\n'
    windows = (GOOD + typed).replace("\n", "\r\n")
    assert read(windows, "utf-8-sig", timezone="UTC") == read(GOOD + clean, timezone="UTC")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("LAeq_over = 55 dB", "line 7"),
        ("laeq_over = 55", "line 7: laeq_over: unknown key; did you mean LAeq_over"),
        ("LAeq_over = true", "line 7: LAeq_over"),
        ("LAeq_over = nan", "line 7: LAeq_over"),
        ("minutes = 5", "line 5: a rule needs"),
        ("LAeq_over = -30", 'line 5: .* unit = "dBFS"'),
        ('labels = ["speech"]', "line 7: labels: 'speech' is withheld"),
        ('labels = ["Sirens"]', "line 7: labels: the model has no class 'Sirens'"),
        ('LAeq_over = 55\nhours = "25:00-07:00"', "line 8: hours"),
        ('LAeq_over = 55\ndays = ["Mon", "Funday"]', "line 8: days: 'funday' is not a day"),
        ('LAeq_over = 55\nhours = "23:00-07:00"', "line 8: hours: .*--timezone"),
        ('LAeq_over = 55\n[[rule]]\nname = "Siren"\nLAeq_over = 1', "line 9: name: another rule"),
        ("LAeq_over = 55\n[[rules]]", r"line 8: each rule must start with the line \[\[rule\]\]"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, text, cause):
    with pytest.raises(UsageError, match=cause):
        read(GOOD + text)


@given(
    st.sampled_from(list(Rule.model_fields)), st.sampled_from(["{}", "[]", '""', "[[1]]", "-1", "07:00:00"])
)
def test_no_value_gives_a_traceback(read, key, value):
    try:
        assert len(read(f"{GOOD}LAFmax_over = 80\n{key} = {value}", timezone="UTC")) == 2
    except UsageError as error:
        assert "line" in str(error)


def test_a_night_belongs_to_the_day_on_which_it_begins():
    rule = Rule(name="friday night", LAeq_over=55, hours="23:00-07:00", days="Fri")
    times = {"01 06:00": False, "01 22:59": False, "01 23:00": True, "02 06:59": True, "02 07:00": False}
    assert {time: rule.applies_at(datetime.fromisoformat(f"2027-01-{time}")) for time in times} == times


def test_the_example_file_fits_the_built_in_models():
    settings = RuleSettings(rules=REPOSITORY / "examples/rules.toml", timezone="UTC")
    assert len(read_rules(settings, BUILT_IN_LABELS)) == 3
