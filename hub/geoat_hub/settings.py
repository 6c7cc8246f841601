"""The hub's settings. `--help` imports these, so they import nothing heavy."""

import ipaddress
from typing import Annotated, NamedTuple
from urllib.parse import urlsplit

import platformdirs
from pydantic import Field, PlainValidator, field_validator, model_validator

from geoat_edge.core.settings import Settings, Shown, UserPath
from geoat_edge.core.zones import ZoneName
from geoat_edge.mqtt.settings import BrokerSettings
from geoat_edge.report.settings import ReportSettings


class Address(NamedTuple):
    host: str
    port: int

    @property
    def loopback(self) -> bool:
        return is_loopback(self.host)

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _parse_address(value: object) -> Address:
    if isinstance(value, Address):
        return value
    text = str(value).strip()
    try:
        url = urlsplit(f"//:{text}" if text.isdecimal() else f"//{text}")
        if text and not url.path:
            return Address(url.hostname or "127.0.0.1", 8080 if url.port is None else url.port)
    except ValueError:
        pass
    raise ValueError(f"{text!r} must be HOST:PORT, such as 127.0.0.1:8080, 0.0.0.0:8443 or [::1]:8080")


class DataSettings(Settings):
    data: Annotated[UserPath, Shown("DIR")] = Field(
        default_factory=lambda: platformdirs.user_data_path("geoat-hub"),
        description="The hub's folder.  [default: ~/.local/share/geoat-hub]",
    )


class ViewSettings(DataSettings):
    timezone: ZoneName = Field(
        default=None, description="The nodes' zone, such as Europe/Helsinki. Lden and Lnight need it."
    )
    periods: Annotated[
        tuple[int, int, int],
        PlainValidator(lambda hours: ReportSettings(periods=hours).periods),
        Shown("H,H,H"),
    ] = Field(default=(7, 19, 23), description=ReportSettings.model_fields["periods"].description)
    map: Annotated[UserPath | None, Shown("FILE")] = Field(
        default=None, description=ReportSettings.model_fields["map"].description
    )


class ServeSettings(BrokerSettings, ViewSettings):
    listen: Annotated[Address, PlainValidator(_parse_address), Shown("HOST:PORT")] = Field(
        default=Address("127.0.0.1", 8080),
        description="Where the pages are served. Beyond loopback it takes a user.  [default: 127.0.0.1:8080]",
    )
    public_url: Annotated[str | None, Shown("URL")] = Field(
        default=None,
        description="The address that users type, if it is a proxy's or has another name than this machine.",
    )
    proxy: Annotated[tuple[str, ...], Shown("IP")] = Field(
        default=(), description="A proxy whose X-Forwarded-For is believed.  [default: loopback]"
    )
    tls_cert: Annotated[UserPath | None, Shown("FILE")] = Field(
        default=None, description="PEM certificate chain, to serve HTTPS."
    )
    tls_key: Annotated[UserPath | None, Shown("FILE")] = Field(
        default=None, description="Its private key, if that is a file of its own."
    )
    keep_days: Annotated[int | None, Shown("DAYS")] = Field(
        default=None, ge=1, le=36500, description="Delete records older than this.  [default: keep all]"
    )
    parquet_every: Annotated[float, Shown("SECONDS")] = Field(
        default=600, gt=0, description="How often new records move into the Parquet files."
    )
    notify: Annotated[tuple[str, ...], Shown("URL")] = Field(
        default=(), repr=False, description="An Apprise URL that is told of alerts and silent nodes."
    )
    notify_every: Annotated[float, Shown("SECONDS")] = Field(
        default=60, gt=0, description="The least time between notifications; what happens in it goes in one."
    )
    silent_after: Annotated[float, Shown("SECONDS")] = Field(
        default=300, gt=0, description="How long a node may say nothing before it counts as silent."
    )

    @field_validator("notify", "proxy", mode="before")
    @classmethod
    def _are_lists(cls, value: object) -> object:
        """Apprise and uvicorn each split their own lists at commas."""
        return (value,) if isinstance(value, str) else value

    @field_validator("public_url")
    @classmethod
    def _is_an_origin(cls, text: str | None) -> str | None:
        if text is None:
            return None
        url = urlsplit(text.strip())
        if url.scheme not in ("http", "https") or not url.hostname or url.path.strip("/") or url.username:
            raise ValueError(f"{text!r} must be like https://noise.example.org, without a path")
        host = url.hostname.encode("idna").decode()
        address = str(Address(host, url.port or 0)).removesuffix(":0")
        return f"{url.scheme}://{address}".removesuffix(":443" if url.scheme == "https" else ":80")

    @model_validator(mode="after")
    def _key_has_a_certificate(self) -> "ServeSettings":
        if self.tls_key and not self.tls_cert:
            raise ValueError("--tls-key needs --tls-cert")
        return self

    @property
    def local_only(self) -> bool:
        return self.listen.loopback and not self.public_url
