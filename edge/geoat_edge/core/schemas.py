"""JSON Schemas of the messages, by the last level of their topic."""

import json

from geoat_edge.core.messages import Alert, Event, Health, Message, Record

MESSAGES: dict[str, type[Message]] = {"windows": Record, "events": Event, "alerts": Alert, "health": Health}


def schema_text(topic: str) -> str:
    schema = MESSAGES[topic].model_json_schema(mode="serialization")
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema, indent=2)
