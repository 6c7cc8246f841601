from geoat_edge.daemon.health_schedule import HealthSchedule
from tests.support.messages import health

HOUR_S = 3600


def sent_in_the_second_hour(fields=lambda now: {}, setup=lambda now: 1, state=lambda now: 1, every_s=300):
    """The seconds into that hour at which health went out."""
    now, sent = 0, []
    schedule = HealthSchedule(every_s, lambda: health(uptime_s=now, memory_mb=now, **fields(now - HOUR_S)))
    for now in range(0, 2 * HOUR_S, 10):
        if schedule.due(now, setup(now - HOUR_S), state(now - HOUR_S)):
            sent.append(now - HOUR_S)
    return [second for second in sent if second >= 0]


def test_a_node_without_news_reports_as_seldom_as_it_is_told():
    assert len(sent_in_the_second_hour()) == 12
    assert len(sent_in_the_second_hour(every_s=90)) == 40
    assert len(sent_in_the_second_hour(every_s=60)) == 60


def test_a_fault_goes_out_at_once_and_other_news_within_a_minute():
    assert 10 in sent_in_the_second_hour(state=lambda now: now >= 10)
    for news in ({"audio_gaps": 1}, {"alerts": ["siren"]}, {"faults": ["another cause"]}):
        sent = sent_in_the_second_hour(lambda now, news=news: news if now >= 10 else {})
        assert 60 in sent and len(sent) <= 13


def test_a_backlog_is_news_and_a_message_on_its_way_is_not():
    def queued(count):
        return {"delivery": health().delivery.model_copy(update={"queued": count})}

    assert len(sent_in_the_second_hour(lambda now: queued(now // 60 % 3))) == 12
    assert len(sent_in_the_second_hour(lambda now: queued(2 * HOUR_S - now))) == 60


def test_a_new_model_is_watched_each_minute_for_half_an_hour():
    sent = sent_in_the_second_hour(setup=lambda now: now >= 0)
    assert sent[:30] == list(range(0, 1800, 60)) and len(sent) == 36


def test_a_node_without_records_gives_a_sign_of_life_each_minute():
    for age_s in (None, 500):
        assert len(sent_in_the_second_hour(lambda _, age_s=age_s: {"last_window_age_s": age_s})) == 60
