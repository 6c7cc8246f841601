from tests.mqtt.alerts import alert
from tests.support.processes import wait_until

CONFIG = "homeassistant/device/geoat_pole-17/config"


def test_a_rule_that_is_removed_after_a_crash_does_not_stay_on(broker, publisher_for):
    inbox = broker.subscribe()
    with publisher_for(broker, rules=["siren"], home_assistant=True) as publisher:
        publisher.send(alert(0))
        wait_until(lambda: sum('"start"' in text for text in inbox.texts("rules/siren")) == 2)
    with publisher_for(broker, rules=["music"], home_assistant=True) as publisher:
        publisher.send(alert(0, "end"))
        wait_until(lambda: inbox.texts("rules/siren")[-1] == "")
    assert inbox.json(CONFIG)[-1]["components"]["rule_siren"] == {"p": "binary_sensor"}
    late = broker.subscribe("geoat/+/rules/#")
    late.client.publish("geoat/other/rules/last", "{}")
    late.wait_for(1, "last")
    assert late.texts("music") and not late.texts("siren")
