"""Settings that must reach no log, message or other machine."""

from typing import Any
from urllib.parse import urlsplit

from pydantic import SecretStr


class Secret(SecretStr):
    """Prints and serialises as stars, and pickles as empty. Only `get_secret_value` gives it away."""

    def __reduce__(self) -> tuple[type["Secret"], tuple[str]]:
        return type(self), ("",)

    def __deepcopy__(self, _: Any) -> "Secret":
        return self


class SecretUrl(Secret):
    """Prints as its scheme, host and port. Cameras take passwords in the path and the query too."""

    def _display(self) -> str:
        try:
            url = urlsplit(self.get_secret_value())
        except ValueError:
            return "a URL"
        # With a bare '/' in the password, what looks like the host is the user and part of the password.
        host = "..." if "@" in url.path + url.query + url.fragment else url.netloc.rpartition("@")[2]
        return f"{url.scheme}://{host}"
