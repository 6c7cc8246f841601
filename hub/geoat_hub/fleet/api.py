"""Orders over HTTP, for administrators. docs/fleet.md lists the calls."""

import re
import shutil
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from starlette.responses import Response

from geoat_edge.core.errors import InputError, UsageError
from geoat_edge.fleet.orders import LARGEST_TRANSFER, MOST_FILES
from geoat_hub.fleet import files, overview, rollouts, wishes
from geoat_hub.fleet.keyring import Keyring
from geoat_hub.web.calls import Call, Endpoint

UPLOAD_BYTES = 4_000_000  # in one request
LOG_SHOWN = 200


class _Settings(BaseModel):
    model_config = ConfigDict(extra="forbid")

    nodes: str
    settings: dict[str, Any] = {}
    reset: list[str] = []


class _Rollout(rollouts.Plan):
    model_config = ConfigDict(extra="forbid")

    nodes: str
    kind: Literal["model", "map"]
    upload: str


class _Offset(BaseModel):
    offset: int = Field(default=0, ge=0)


def _overview(call: Call) -> dict[str, Any]:
    keys = Keyring(call.hub.folder).all()
    return {
        "key": keys[-1].public.id if keys else None,
        "nodes": overview.node_rows(call.hub),
        "log": overview.log_rows(call.hub, LOG_SHOWN),
    }


def _key(call: Call) -> Response:
    text = Keyring(call.hub.folder).present().public.model_dump_json(indent=1) + "\n"
    return Response(
        text,
        media_type="application/json",
        headers={"content-disposition": 'attachment; filename="fleet.key"'},
    )


def _rotate(call: Call) -> dict[str, Any]:
    wishes.rotate_key(call.hub, call.user.name)
    return {}


def _set(call: Call) -> dict[str, int]:
    asked = call.json(_Settings)
    return {
        "number": wishes.order_settings(call.hub, call.user.name, asked.nodes, asked.settings, asked.reset)
    }


def _upload_folder(call: Call, upload: str) -> Path:
    if not re.fullmatch(r"[0-9a-f]{8,64}", upload):
        raise UsageError("an upload is named by 8 to 64 hexadecimal digits")
    (folder := files.folder_of(call.hub, "uploads") / upload).mkdir(exist_ok=True)
    return folder


def _upload(call: Call) -> dict[str, Any]:
    folder, name = _upload_folder(call, call.path["upload"]), call.path["name"]
    if name.startswith(".") or not name.isprintable() or len(name.encode()) > 200:
        raise UsageError(f"{name[:200]!r} is no name for a file of a model or a map")
    sizes = {path.name: path.stat().st_size for path in folder.iterdir()}
    if len(sizes.keys() | {name}) > MOST_FILES or sum(sizes.values()) + len(call.body) > LARGEST_TRANSFER:
        raise UsageError(f"an upload has at most {MOST_FILES} files and {LARGEST_TRANSFER / 1e9:g} GB")
    if call.query(_Offset).offset != sizes.get(name, 0):
        raise UsageError(f"the next bytes of {name} are those from {sizes.get(name, 0)}")
    files.check_space(call.hub, len(call.body))
    with (folder / name).open("ab") as file:
        file.write(call.body)
    return {}


def _roll_out(call: Call) -> dict[str, int]:
    hub, asked = call.hub, call.json(_Rollout)
    folder = _upload_folder(call, asked.upload)
    try:
        rollouts.check_room(hub)
        if asked.kind == "map" and len(list(folder.iterdir())) != 1:
            raise UsageError("a map is one file")
        what = (
            files.keep_model(hub, folder) if asked.kind == "model" else files.keep_map(hub, *folder.iterdir())
        )
    except InputError as error:
        raise InputError(str(error).replace(f"{folder}/", "").replace(f" {folder}", "")) from None
    finally:
        shutil.rmtree(folder)
    return {"number": rollouts.start(hub, call.user.name, asked.nodes, what, asked)}


def _withdraw(call: Call) -> dict[str, Any]:
    if (number := call.path["number"]) == "all":
        wishes.withdraw_all(call.hub, call.user.name)
    elif re.fullmatch("[0-9]{1,9}", number):
        wishes.withdraw(call.hub, call.user.name, int(number))
    else:
        raise UsageError("give an order's number, or all")
    return {}


ENDPOINTS = [
    Endpoint("GET", "/orders", _overview, "admin"),
    Endpoint("GET", "/orders/key", _key, "admin"),
    Endpoint("POST", "/orders/key", _rotate, "admin"),
    Endpoint("POST", "/orders/settings", _set, "admin", 400_000),
    Endpoint("PUT", "/orders/uploads/{upload}/{name}", _upload, "admin", UPLOAD_BYTES),
    Endpoint("POST", "/orders/rollouts", _roll_out, "admin"),
    Endpoint("DELETE", "/orders/{number}", _withdraw, "admin"),
]
