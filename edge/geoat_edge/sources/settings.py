"""Which microphone to use, and which of its channels."""

import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import Field, field_validator

from geoat_edge.core.secret import SecretUrl
from geoat_edge.core.settings import Settings, Shown

SCHEMES = ("rtsp", "rtsps", "http", "https")
# Taken for a device's name, a mistyped URL would be quoted in logs and health, with its password.
_MEANT_AS_URL = re.compile(r"://|^\W*(rtsps?|https?)[:/]|:\S+@\w|/.*[?&/]\w+=", re.IGNORECASE)


class ChannelSettings(Settings):
    channel: Annotated[int | None, Shown("N")] = Field(
        default=None,
        ge=1,
        le=1024,
        description="The one channel to listen to; 1 is the left.  [default: the first that is live]",
    )


class MicrophoneSettings(ChannelSettings):
    device: Annotated[str | SecretUrl | None, Shown("NAME|URL")] = Field(
        default=None,
        description="A microphone's name, or part of it, as `devices` lists them; or a camera's rtsp:// or "
        "http(s):// URL.  [default: the system's microphone]",
    )

    @field_validator("device", mode="wrap")
    @classmethod
    def _hide_a_url(cls, device: Any, as_declared: Any) -> Any:
        if isinstance(device, SecretUrl):
            return device
        if not (isinstance(device, str) and _MEANT_AS_URL.search(device)):
            return as_declared(device)
        scheme, _, rest = device.strip().partition("://")
        if scheme.lower() not in SCHEMES:
            raise ValueError("a URL must begin with rtsp://, rtsps://, http:// or https://")
        try:  # its own message would quote the password
            url = urlsplit(f"//{rest}")
            is_clear = url.hostname and url.port != 0 and "@" not in url.path + url.query + url.fragment
        except ValueError:
            is_clear = False
        if not is_clear:
            raise ValueError(
                "the URL's host is unclear; in a password, write / ? # and @ as %2F %3F %23 and %40"
            )
        return SecretUrl(f"{scheme.lower()}://{rest}")
