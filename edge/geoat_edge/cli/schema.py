"""`geoat-edge schema`"""

from enum import Enum
from typing import Annotated

import typer


class Topic(str, Enum):
    windows = "windows"
    events = "events"
    alerts = "alerts"
    health = "health"


def schema(
    topic: Annotated[Topic, typer.Argument(help="The last level of the topic.")] = Topic.windows,
) -> None:
    """Print the JSON Schema of a message."""
    from geoat_edge.core.schemas import schema_text

    print(schema_text(topic.value))
