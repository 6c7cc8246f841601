"""Home Assistant, FIWARE and the JSON Schemas, against what a real broker delivers."""

import json
import re
from pathlib import Path
from unittest.mock import Mock

import jsonschema
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from jinja2 import StrictUndefined
from jinja2.sandbox import ImmutableSandboxedEnvironment

from geoat_edge.core.labels import BUILT_IN_LABELS as LABELS
from geoat_edge.core.messages import Tag
from geoat_edge.core.schemas import MESSAGES, schema_text
from geoat_edge.mqtt.settings import PublishSettings
from geoat_edge.sinks.broker import ReplayBrokerSink
from geoat_edge.sinks.fiware import Fiware
from geoat_edge.sinks.home_assistant import HomeAssistant
from geoat_edge.sinks.sink import Findings
from tests.mqtt.alerts import alert
from tests.support.messages import LEVEL, event, health, record, wait_connected, wait_fault
from tests.support.processes import edge, wait_until

CALIBRATED = LEVEL.model_copy(update={"unit": "dB SPL", "LAeq": 62.5, "LAFmax": 71.0})
CONFIG = "homeassistant/device/geoat_pole-17/config"
SCHEMAS = Path(__file__).parents[2] / "docs/schema"


def render(template, payload):
    environment = ImmutableSandboxedEnvironment(undefined=StrictUndefined)
    return environment.from_string(template).render(value=json.dumps(payload), value_json=payload)


def entities(inbox):
    device = inbox.json(CONFIG)[-1]
    named = [entity for entity in device["components"].values() if "name" in entity]
    return {entity["name"]: {"stat_t": device["state_topic"]} | entity for entity in named}


def shown(inbox):
    return {
        name: render(entity["val_tpl"], inbox.json(entity["stat_t"])[-1])
        for name, entity in entities(inbox).items()
    }


def test_home_assistants_templates_read_the_real_payloads(broker, publisher_for):
    inbox = broker.subscribe()
    with publisher_for(broker, labels=LABELS, home_assistant=True) as publisher:
        wait_connected(publisher)
        publisher.send(record(0), event(0))
        publisher.take_health(health(faults=['no "microphone"']))
        inbox.wait_for(1, "health")
        inbox.wait_for(1, "events")
        assert inbox.texts(inbox.json(CONFIG)[-1]["availability_topic"]) == ["online"]
    states = shown(inbox)
    assert json.loads(states.pop("Sound event"))["event_type"] == "Tram"
    position = render(entities(inbox)["Position"]["json_attr_tpl"], inbox.json("state")[-1])
    assert json.loads(position) == {"latitude": 60.169912, "longitude": 24.938421, "gps_accuracy": 0}
    assert states == dict.fromkeys(LABELS, "OFF") | {
        "Tram": "ON", "Speech": "ON", "LAeq (dBFS)": "-41.2", "LAFmax (dBFS)": "-33.4", "Problem": "ON",
        "Position": "None", "Queued messages": "0", "Memory": "212.0", "Temperature": "48.5",
    }  # fmt: skip
    attributes = render(entities(inbox)["Problem"]["json_attr_tpl"], inbox.json("health")[-1])
    assert json.loads(attributes) == {"faults": ['no "microphone"']}
    assert len({entity["uniq_id"] for entity in entities(inbox).values()}) == len(LABELS) + 8


def test_calibrating_changes_no_entitys_unit(broker, publisher_for):
    inbox = broker.subscribe()
    with publisher_for(broker, home_assistant=True) as publisher:
        wait_connected(publisher)
        for number, level in enumerate([LEVEL, CALIBRATED]):
            publisher.send(record(number, level=level))
            inbox.wait_for(number + 1)
    everything = [entity for device in inbox.json(CONFIG) for entity in device["components"].values()]
    units = {(entity.get("uniq_id"), entity.get("unit_of_meas")) for entity in everything}
    assert len(units) == len(dict(units))
    before, after = entities(inbox)["LAeq (dBFS)"], entities(inbox)["LAeq"]
    assert (before["unit_of_meas"], before.get("dev_cla")) == ("dBFS", None)
    assert (after["unit_of_meas"], after["dev_cla"]) == ("dBA", "sound_pressure")
    assert [render(sensor["val_tpl"], inbox.json("state")[-1]) for sensor in (before, after)] == [
        "None",
        "62.5",
    ]


def test_a_siren_during_an_outage_turns_its_rules_sensor_on_and_off(broker, publisher_for):
    inbox = broker.subscribe()
    broker.stop()
    with publisher_for(broker, rules=["siren", "night music"], home_assistant=True) as publisher:
        publisher.send(record(0), alert(0), record(1), alert(0, "end"), event(0, label="Siren"))
        broker.start()
        inbox.wait_for(3, "rules/siren")
        sensor, other = entities(inbox)["Alert: siren"], entities(inbox)["Alert: night music"]
        assert [render(other["val_tpl"], state) for state in inbox.wait_for(1, other["stat_t"])] == ["OFF"]
        publisher.take_rules(["siren"])
        wait_until(lambda: inbox.texts(other["stat_t"])[-1] == "")
    states = inbox.json(sensor["stat_t"])
    assert [render(sensor["val_tpl"], state) for state in states] == ["ON", "OFF", "OFF"]
    assert json.loads(render(sensor["json_attr_tpl"], states[0]))["time"] == "2027-01-02T08:15:40.000Z"
    topics = [message.topic for message in inbox.messages]
    assert max(topics.index(CONFIG), topics.index("geoat/pole-17/status")) < topics.index(sensor["stat_t"])
    assert "Alert: night music" not in entities(inbox)
    assert broker.subscribe("geoat/+/rules/#").wait_for(1, "siren") == states[-1:]
    sound_event = entities(inbox)["Sound event"]
    assert json.loads(render(sound_event["val_tpl"], inbox.json("events")[0]))["event_type"] == "Siren"
    assert render(sound_event["val_tpl"], inbox.json("events")[0] | {"file": "replayed.wav"}) == ""


def test_the_device_is_retained_and_announced_again_when_home_assistant_restarts(broker, publisher_for):
    inbox = broker.subscribe()
    with publisher_for(broker, home_assistant=True):
        first = inbox.wait_for(1, CONFIG)[0]
        inbox.client.publish("homeassistant/status", "online", qos=1)
        assert inbox.wait_for(2, CONFIG)[1] == first
    assert broker.subscribe().wait_for(1, CONFIG) == [first]


def test_a_class_that_is_withheld_or_leaves_the_model_loses_its_entity(broker, publisher_for):
    inbox = broker.subscribe()
    with publisher_for(broker, labels=["Tram", "Drill"], home_assistant=True) as publisher:
        inbox.wait_for(1, CONFIG)
        publisher.take_labels(["Tram", "Saw"])
        components = inbox.wait_for(2, CONFIG)[-1]["components"]
    assert {"Tram", "Saw"} <= entities(inbox).keys()
    assert components["class_Drill"] == components["class_Speech"] == {"p": "binary_sensor"}


def test_neither_a_backlog_nor_a_replay_becomes_current_state(broker, publisher_for, settings_for):
    inbox, options = broker.subscribe(), {"home_assistant": True, "fiware": True}
    broker.stop()
    with publisher_for(broker, **options) as publisher:
        publisher.send(*(record(number, level=CALIBRATED) for number in range(200)))
        broker.start()
        wait_connected(publisher)
        publisher.send(record(200, level=CALIBRATED, tags=[Tag(label="Siren", score=0.9)]))
        inbox.wait_for(201)
    with ReplayBrokerSink(settings_for(broker, **options)) as replay:
        replay.send(record(201, level=CALIBRATED))
        wait_until(lambda: record(201).id in inbox.ids())
    assert [state["tags"] for state in inbox.json("state")] == [{"Siren": 0.9}]
    assert len(inbox.json("fiware")) == 1


@given(st.text(min_size=1, max_size=8))
@example("it's }} {{ 7*7 }} \\")
@example("Linnut ja sää 🐦")
def test_any_label_stays_text_in_its_template(label):
    broker = Mock()
    assistant = HomeAssistant(PublishSettings(node="tölö.1"), None, broker)
    assistant.take_labels([label, f"{label}_"])
    assistant.take(Findings(record(0, tags=[Tag(label=label, score=0.9)])))
    posted = [call.args[0] for call in broker.client.post.call_args_list]
    components, state = json.loads(posted[0].payload)["components"], json.loads(posted[-1].payload)
    classes = [entity for entity in components.values() if entity.get("dev_cla") == "sound"]
    assert [render(entity["val_tpl"], state) for entity in classes] == ["ON", "OFF"]
    assert all(re.fullmatch(r"[\w-]+", name, re.ASCII) for name in [*components, *posted[0].topic.split("/")])


def test_the_level_of_a_broken_microphone_reaches_no_back_end(broker, publisher_for):
    inbox = broker.subscribe()
    with publisher_for(broker, fiware=True, home_assistant=True) as publisher:
        wait_connected(publisher)
        publisher.send(record(0, level=CALIBRATED, flags=["stuck"]))
        inbox.wait_for(1)
        publisher.send(record(1, level=CALIBRATED.model_copy(update={"LAeq": 50.0})))
        for topic in ("state", "fiware"):
            assert inbox.wait_for(1, topic)[0]["LAeq"] == 50


def test_a_fiware_observation_needs_a_calibrated_level_and_a_position(broker, publisher_for):
    inbox = broker.subscribe()
    with publisher_for(broker, fiware=True, fiware_topic="/json/key/NODE/attrs") as publisher:
        wait_connected(publisher)
        publisher.send(record(0))
        wait_fault(publisher, "until the microphone is calibrated")
        publisher.send(record(1, level=CALIBRATED, position=None))
        wait_fault(publisher, "until the node knows its position")
        publisher.send(record(2, level=CALIBRATED))
        inbox.wait_for(3)
        assert publisher.delivery().faults == []
    assert inbox.json("/json/key/pole-17/attrs") == [
        {
            "id": "urn:ngsi-ld:NoiseLevelObserved:pole-17",
            "type": "NoiseLevelObserved",
            "dateObserved": "2027-01-02T08:15:50.000Z/2027-01-02T08:16:00.000Z",
            "dateObservedFrom": "2027-01-02T08:15:50.000Z",
            "dateObservedTo": "2027-01-02T08:16:00.000Z",
            "location": {"type": "Point", "coordinates": [24.938421, 60.169912]},
            "LAeq": 62.5,
            "LAmax": 71.0,
        }
    ]


def test_the_iot_agents_group_types_every_attribute_that_is_sent():
    broker = Mock()
    Fiware(PublishSettings(node="pole-17"), Mock(), broker).take(Findings(record(0, level=CALIBRATED)))
    entity = json.loads(broker.client.post.call_args.args[0].payload)
    (group,) = json.loads((SCHEMAS.parents[1] / "examples/fiware-group.json").read_text())["services"]
    types = {attribute["name"]: attribute["type"] for attribute in group["attributes"]}
    assert types.keys() == entity.keys() - {"id", "type"}
    assert (types["location"], types["LAeq"], types["dateObservedTo"]) == ("geo:json", "Number", "DateTime")
    # The agent calls the payload's id measure_id, and would otherwise add that as an attribute.
    assert (group["entityNameExp"], group["entity_type"], group["explicitAttrs"]) == (
        "measure_id",
        entity["type"],
        True,
    )


@pytest.mark.parametrize("topic", MESSAGES)
def test_the_documented_schema_is_what_the_command_prints(topic):
    update = f"geoat-edge schema {topic} > docs/schema/{topic}.json"
    assert json.loads(edge("schema", topic).stdout) == json.loads((SCHEMAS / f"{topic}.json").read_text()), (
        update
    )


def test_published_messages_fit_their_schemas_and_wrong_ones_do_not(broker, publisher_for):
    inbox = broker.subscribe()
    replayed = record(1, start=None, position=None, scores={"Tram": 0.9}, file="a.wav", offset_s=0)
    with publisher_for(broker) as publisher:
        publisher.send(record(0), replayed, event(0), alert(0))
        publisher.take_health(health())
        for topic, count in {"windows": 2, "events": 1, "alerts": 1, "health": 1}.items():
            schema = json.loads(schema_text(topic))
            for message in inbox.wait_for(count, topic):
                jsonschema.validate(message, schema)
                with pytest.raises(jsonschema.ValidationError):
                    jsonschema.validate(message | {"schema": 2}, schema)
