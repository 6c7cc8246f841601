"""The JSON files that the trainer keeps, and reads again in later releases."""

import json
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from geoat_edge.core.errors import InputError, first_problem
from geoat_edge.core.files import write_atomically

FORMAT_VERSION = 1


class Versioned(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: int = FORMAT_VERSION


Document = TypeVar("Document", bound=Versioned)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None


def write_json(path: Path, document: Any) -> None:
    write_atomically(path, json.dumps(document, indent=1, ensure_ascii=False).encode())


def read_document(path: Path, kind: type[Document]) -> Document:
    document = read_json(path)
    try:
        if (version := Versioned.model_validate(document).format) > FORMAT_VERSION:
            raise InputError(
                f"{path} has format {version}, and this geoat reads up to {FORMAT_VERSION}; upgrade geoat"
            )
        return kind.model_validate(document)
    except ValidationError as error:
        raise InputError(f"{path} is damaged: {first_problem(error)}") from None
