"""A loopback stand-in for the limits of cloud brokers, which mosquitto lacks. MQTT 5, publishing only."""

import contextlib
import socketserver
import ssl
import threading
import time

from tests.support.broker import make_certificates

CONNECT, PUBLISH, PING = 1, 3, 12
QUOTA_EXCEEDED = 0x97


class CloudBroker(socketserver.ThreadingTCPServer):
    """Takes `per_s` messages a second, and answers any more as `excess` says. `sent` counts all that came."""

    daemon_threads = True

    def __init__(self, per_s=10**9, excess="refuse", bucket=False, client_id=None, alpn=None, folder=None):
        super().__init__(("127.0.0.1", 0), _Client)
        self.per_s, self.excess, self.bucket = per_s, excess, bucket
        self.client_id, self.alpn = client_id, alpn
        self.sent, self.accepted, self.client_ids, self.over_quota = 0, [], [], set()
        self._tokens, self._filled_at = 0, 0.0
        self.settings = {"mqtt": f"mqtt{'s' if alpn else ''}://127.0.0.1:{self.server_address[1]}"}
        if alpn:
            make_certificates(folder)
            self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.tls.load_cert_chain(folder / "server.crt", folder / "server.key")
            self.tls.set_alpn_protocols([alpn])
            self.settings["mqtt_ca"] = folder / "ca.crt"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def admits(self, topic):
        """By a bucket that fills steadily, or by a count that starts again each second."""
        now = time.monotonic()
        if self.bucket or now - self._filled_at >= 1:
            self._tokens = min(self.per_s, self._tokens + (now - self._filled_at) * self.per_s)
            self._filled_at = now
        if admitted := self._tokens >= 1 and topic not in self.over_quota:
            self._tokens -= 1
        return admitted


class _Client(socketserver.BaseRequestHandler):
    def handle(self):
        server, link = self.server, self.request
        link.setsockopt(6, 1, True)  # TCP_NODELAY
        with contextlib.suppress(OSError, IndexError), contextlib.ExitStack() as stack:
            if server.alpn:
                link = stack.enter_context(server.tls.wrap_socket(link, server_side=True))
                if link.selected_alpn_protocol() != server.alpn:
                    return
            stream = stack.enter_context(link.makefile("rb"))
            while self._answer(link, *_packet(stream)):
                pass

    def _answer(self, link, kind, body):
        server = self.server
        if kind == CONNECT:
            client_id, _ = _text(body, 11 + body[10])
            server.client_ids.append(client_id)
            allowed = server.client_id in (None, client_id)
            link.sendall(bytes([0x20, 3, 0, 0 if allowed else 0x87, 0]))
            return allowed
        if kind == PUBLISH:
            topic, at = _text(body, 0)
            server.sent += 1
            if server.admits(topic):
                server.accepted.append((topic, body[at + 3 :]))
                link.sendall(b"\x40\x02" + body[at : at + 2])
            elif server.excess == "refuse":
                link.sendall(b"\x40\x03" + body[at : at + 2] + bytes([QUOTA_EXCEEDED]))
            elif server.excess == "disconnect":
                link.sendall(bytes([0xE0, 2, QUOTA_EXCEEDED, 0]))
                return False
            else:
                return server.excess == "ignore"
        if kind == PING:
            link.sendall(b"\xd0\x00")
        return kind in (PUBLISH, PING)


def _packet(stream):
    kind, size, shift = stream.read(1)[0] >> 4, 0, 0
    while True:
        byte = stream.read(1)[0]
        size, shift = size | (byte & 0x7F) << shift, shift + 7
        if byte < 0x80:
            return kind, stream.read(size)


def _text(body, at):
    end = at + 2 + int.from_bytes(body[at : at + 2], "big")
    return body[at + 2 : end].decode(), end
