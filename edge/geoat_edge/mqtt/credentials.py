"""The password and certificates, read anew for each connection so that they can be rotated."""

import os
import ssl
from pathlib import Path

from geoat_edge.core.errors import UsageError
from geoat_edge.mqtt.settings import Broker, BrokerSettings


def chosen_broker(settings: BrokerSettings) -> Broker:
    if settings.mqtt is None:
        raise UsageError("name the broker with --mqtt")
    return settings.mqtt


def login(settings: BrokerSettings) -> tuple[str | None, str | None]:
    """The user name and the password."""
    broker = chosen_broker(settings)
    user, password = settings.mqtt_user or broker.user, _password(settings)
    if password and not user:
        raise UsageError("there is an MQTT password but no user name; add --mqtt-user")
    return user, password


def _password(settings: BrokerSettings) -> str | None:
    if settings.mqtt_password_file:
        return _read_password(settings.mqtt_password_file)
    if in_url := chosen_broker(settings).password:
        return in_url.get_secret_value()
    if variable := os.environ.get("GEOAT_MQTT_PASSWORD"):
        return variable
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    if folder and (credential := Path(folder, "mqtt-password")).exists():
        return _read_password(credential)
    return None


def _read_password(path: Path) -> str | None:
    try:
        lines = path.read_text(encoding="utf-8-sig").strip("\n").split("\n")
    except OSError as error:
        raise UsageError(f"cannot read the password file {path}: {error.strerror}") from None
    except UnicodeError:
        raise UsageError(f"the password file {path} is not UTF-8 text") from None
    if len(lines) > 1 or len(lines[0]) > 16_000:
        raise UsageError(f"the password file {path} must hold the password alone, on one line")
    return lines[0] or None


def tls_context(settings: BrokerSettings) -> ssl.SSLContext | None:
    if not chosen_broker(settings).tls:
        return None
    try:
        context = ssl.create_default_context(cafile=settings.mqtt_ca)
    except OSError as error:
        reason = "it holds no PEM certificate" if isinstance(error, ssl.SSLError) else error.strerror
        raise UsageError(f"cannot use --mqtt-ca {settings.mqtt_ca}: {reason}") from None
    # Python 3.13 adds RFC 5280's formalities, which a CA made as mosquitto's manual says does not meet.
    # Signatures, dates, CA constraints and the host name are verified without them.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if settings.mqtt_alpn:
        context.set_alpn_protocols([settings.mqtt_alpn])
    if settings.mqtt_cert:
        try:
            # Without a password, OpenSSL would prompt for that of an encrypted key.
            context.load_cert_chain(settings.mqtt_cert, settings.mqtt_key, password="")
        except OSError as error:
            files = " and ".join(str(path) for path in (settings.mqtt_cert, settings.mqtt_key) if path)
            wrong_content = "expected a PEM certificate and its own unencrypted key"
            reason = wrong_content if isinstance(error, ssl.SSLError) else error.strerror
            raise UsageError(f"cannot use the client certificate in {files}: {reason}") from None
    return context
