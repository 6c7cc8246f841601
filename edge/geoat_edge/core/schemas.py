"""JSON Schemas of the messages, by the last level of their topic."""

import json

from geoat_edge.core.messages import Event, Health, Message, Record

MESSAGES: dict[str, type[Message]] = {"windows": Record, "events": Event, "health": Health}


def schema_text(topic: str) -> str:
    schema = MESSAGES[topic].model_json_schema(mode="serialization")
    return json.dumps({"$schema": "https://json-schema.org/draft/2020-12/schema"} | schema, indent=2)
