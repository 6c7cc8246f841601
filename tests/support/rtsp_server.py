"""GStreamer's RTSP server, for Debian's own Python: PORT USER PASSWORD PIPELINE."""

import sys

import gi

gi.require_version("Gst", "1.0")
gi.require_version("GstRtspServer", "1.0")
from gi.repository import GLib, Gst, GstRtspServer  # noqa: E402

port, user, password, pipeline = sys.argv[1:]
Gst.init(None)
factory, auth, token = GstRtspServer.RTSPMediaFactory(), GstRtspServer.RTSPAuth(), GstRtspServer.RTSPToken()
factory.set_launch(f"( {pipeline} )")
permissions = GstRtspServer.RTSPPermissions()
for permission in ("access", "construct"):
    permissions.add_permission_for_role("viewer", f"media.factory.{permission}", True)
factory.set_permissions(permissions)
token.set_string("media.factory.role", "viewer")
auth.add_basic(GstRtspServer.RTSPAuth.make_basic(user, password), token)
server = GstRtspServer.RTSPServer(address="127.0.0.1", service=port)
server.set_auth(auth)
server.get_mount_points().add_factory("/cam", factory)
server.attach(None)
print("ready", flush=True)
GLib.MainLoop().run()
