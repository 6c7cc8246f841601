"""One line in `PACKAGES` is all that a new part needs."""

import pytest

from tests.hub.support import Hub, publish
from tests.support.broker import Mosquitto
from tests.support.processes import wait_until

FILES = {
    "sitecustomize.py": "import geoat_hub.parts\ngeoat_hub.parts.PACKAGES += ('echo',)\n",
    "echo/__init__.py": "",
    "echo/commands.py": """
from geoat_edge.core.flags import with_settings
from geoat_edge.core.program import new_app
from geoat_hub.settings import DataSettings

app = new_app("")

@app.command()
@with_settings
def forget(settings: DataSettings):
    from geoat_hub.hub import Hub
    Hub(settings).database.write("DELETE FROM said")
""",
    "echo/part.py": """
from geoat_edge.mqtt.connection import Outgoing
from geoat_hub.parts import Chore, Page, Part
from geoat_hub.web.calls import Endpoint

def take(hub, node, incoming):
    hub.database.write("INSERT INTO said VALUES (?, ?)", (node, incoming.payload))

def repeat(hub):
    for node, text in hub.database.rows("SELECT * FROM said"):
        hub.broker.post(Outgoing(f"geoat/{node}/echo", text))

PART = Part(
    "echo",
    tables=["CREATE TABLE said (node, text)"],
    endpoints=[Endpoint("GET", "/said", lambda call: call.hub.database.value("SELECT text FROM said"))],
    pages=[Page("/echo", "alerts.html", "Echo"), Page("/clips", "alerts.html", "Hidden", "listen")],
    subscriptions={"geoat/+/said": take},
    chores=[Chore("repeating", repeat, 0.2), Chore("dividing", lambda hub: 1 / 0, 60)],
)
""",
}


@pytest.mark.slow
def test_a_part_adds_a_command_a_table_a_route_a_subscription_a_chore_and_a_page(tmp_path, monkeypatch):
    (tmp_path / "code/echo").mkdir(parents=True)
    for name, text in FILES.items():
        (tmp_path / "code" / name).write_text(text)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "code"))
    with Mosquitto(tmp_path / "broker") as broker, Hub(tmp_path, *broker.flags) as hub:
        subscriber = broker.subscribe("geoat/+/echo")
        hub.wait_collecting()
        publish(broker, ("geoat/pole-17/said", "hello"))
        assert wait_until(lambda: subscriber.texts("echo"), 60)[0] == hub.get("/said") == "hello"
        about = hub.get("/hub")
        titles = [page["title"] for page in about["menu"]]
        assert "Echo" in titles and "Hidden" not in titles
        assert "dividing failed: division by zero" in about["faults"]
        assert hub.api.get(f"{hub.url}/clips").status_code == 403
        hub.run("forget")
        assert hub.get("/said") is None
