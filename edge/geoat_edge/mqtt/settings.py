"""Which broker to use and how to sign in, and what to keep and announce."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal
from urllib.parse import unquote, urlsplit

from pydantic import BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from geoat_edge.core.secret import Secret
from geoat_edge.core.settings import NodeSettings, Settings, Shown, UserPath

DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883, "ws": 80, "wss": 443}
# As Telegraf, Paho and others spell them.
OTHER_SPELLINGS = {"tcp": "mqtt", "ssl": "mqtts", "tls": "mqtts", "mqtt+ssl": "mqtts"}
HOST_PATTERN = r"[\w-]{1,63}(\.[\w-]{1,63})*\.?|[0-9a-f]*:[0-9a-f:.]+(%\w+)?"


@dataclass(frozen=True)
class Broker:
    scheme: str
    host: str
    port: int
    path: str = ""
    user: str | None = None
    password: Secret | None = None
    query: Secret | None = None
    """A WebSocket URL's query may hold a token."""

    @property
    def resource(self) -> str:
        return f"{self.path}?{self.query.get_secret_value()}" if self.query else self.path

    @property
    def tls(self) -> bool:
        return self.scheme in ("mqtts", "wss")

    @property
    def websockets(self) -> bool:
        return self.scheme in ("ws", "wss")

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.scheme}://{host}:{self.port}{self.path}"


def parse_broker(value: object) -> Broker | None:
    """No message quotes the value: in a mistyped URL, any part could be the password."""
    if value is None or isinstance(value, Broker):
        return value
    text = str(value).strip()
    try:
        url = urlsplit(text if "://" in text else f"mqtt://{text}")
    except ValueError:
        raise ValueError("expected HOST, HOST:PORT or a URL such as mqtts://HOST:8883") from None
    url = url._replace(scheme=OTHER_SPELLINGS.get(url.scheme, url.scheme))
    if url.scheme not in DEFAULT_PORTS:
        raise ValueError("the URL must start with mqtt://, mqtts://, ws:// or wss://")
    if "@" in url.path + url.query + url.fragment:
        raise ValueError("percent-encode '/', '?' and '#' in a password, or use --mqtt-password-file")
    if not url.hostname or not re.fullmatch(HOST_PATTERN, url.hostname):
        raise ValueError("the host name is missing or not valid")
    if url.hostname.isdigit():  # the resolver would read it as an IP address
        raise ValueError("a port alone is not enough; write HOST:PORT")
    try:
        port = DEFAULT_PORTS[url.scheme] if url.port is None else url.port
    except ValueError:
        port = 0
    if not port:
        raise ValueError("the port must be a number from 1 to 65535; an IPv6 address goes in [brackets]")
    if url.scheme in ("ws", "wss"):
        path = url.path or "/mqtt"
    elif path := url.path.strip("/") + url.query:
        raise ValueError("only ws:// and wss:// URLs have a path; topics are always geoat/NODE/...")
    password, query = (Secret(text) if text else None for text in (unquote(url.password or ""), url.query))
    return Broker(url.scheme, url.hostname, port, path, unquote(url.username or "") or None, password, query)


class BrokerSettings(Settings):
    mqtt: Annotated[Broker | None, BeforeValidator(parse_broker), Shown("HOST|URL")] = Field(
        default=None, description="The broker: HOST, HOST:PORT, or an mqtt://, mqtts://, ws:// or wss:// URL."
    )
    mqtt_user: Annotated[str | None, Shown("NAME")] = Field(
        default=None, description="User name at the broker."
    )
    mqtt_password_file: Annotated[UserPath | None, Shown("FILE")] = Field(
        default=None,
        description="File that holds the password. Otherwise GEOAT_MQTT_PASSWORD, or the systemd credential "
        "mqtt-password.",
    )
    mqtt_ca: Annotated[UserPath | None, Shown("FILE")] = Field(
        default=None, description="PEM certificates to trust instead of the system's."
    )
    mqtt_cert: Annotated[UserPath | None, Shown("FILE")] = Field(
        default=None, description="PEM client certificate."
    )
    mqtt_key: Annotated[UserPath | None, Shown("FILE")] = Field(
        default=None, description="Its private key, if that is a file of its own."
    )
    mqtt_version: Annotated[Literal["5", "3.1.1"], BeforeValidator(str), Shown("5|3.1.1")] = Field(
        default="5", description="Under 3.1.1 a message that the broker denies is lost unnoticed."
    )
    mqtt_client_id: Annotated[str | None, Shown("ID")] = Field(
        default=None,
        description="For a broker whose policy pins the client id.  [default: geoat-NODE on a node]",
    )
    mqtt_alpn: Annotated[str | None, Shown("PROTOCOL")] = Field(
        default=None, description="The TLS application protocol, such as x-amzn-mqtt-ca for AWS on port 443."
    )
    mqtt_no_retain: bool = Field(
        default=False, description="Retain nothing, for a broker that forbids it and does not say so."
    )

    @field_validator("mqtt_client_id", "mqtt_alpn")
    @classmethod
    def _is_a_short_name(cls, name: str | None, field: ValidationInfo) -> str | None:
        if name and not (name.isprintable() and len(name) <= 255):
            raise ValueError("must be up to 255 printable characters")
        if name and field.field_name == "mqtt_alpn" and not name.isascii():
            raise ValueError("must be ASCII")
        return name or None

    @model_validator(mode="after")
    def _certificates_are_used(self) -> "BrokerSettings":
        if self.mqtt_key and not self.mqtt_cert:
            raise ValueError("--mqtt-key needs --mqtt-cert")
        if self.mqtt and not self.mqtt.tls and (self.mqtt_ca or self.mqtt_cert or self.mqtt_alpn):
            raise ValueError(
                "--mqtt-alpn, --mqtt-ca and --mqtt-cert need an mqtts:// or wss:// URL in --mqtt"
            )
        return self


class PublishSettings(BrokerSettings, NodeSettings):
    outbox_days: Annotated[float, Shown("DAYS")] = Field(
        default=30, gt=0, description="How long `run` keeps a message that it cannot deliver."
    )
    outbox_mb: Annotated[float, Shown("MB")] = Field(
        default=500, ge=0.1, description="Size of the outbox at which `run` drops the oldest messages."
    )
    home_assistant: bool = Field(default=False, description="Announce a running node to Home Assistant.")
    home_assistant_prefix: Annotated[str, Shown("TOPIC")] = Field(
        default="homeassistant", description="Home Assistant's discovery prefix."
    )
    fiware: bool = Field(
        default=False, description="Also publish a running node's level as a FIWARE NoiseLevelObserved."
    )
    fiware_topic: Annotated[str, Shown("TOPIC")] = Field(
        default="geoat/NODE/fiware", description="Where that goes; NODE stands for the node's name."
    )

    @field_validator("home_assistant_prefix", "fiware_topic")
    @classmethod
    def _is_a_topic(cls, topic: str) -> str:
        if not re.fullmatch(r"[\w./-]{1,128}", topic := topic.rstrip("/")):
            raise ValueError(f"{topic!r} must be 1 to 128 letters, digits, '.', '_', '-' or '/'")
        return topic

    def topic(self, name: str) -> str:
        return f"geoat/{self.node}/{name}"
