"""The file of a user's own classes: a name on each line, or TOML with a table for each class."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

import tomli
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, ValidationError, field_validator

from geoat_edge.core.errors import InputError, first_problem
from geoat_edge.core.labels import BUILT_IN_LABELS

MOST_CLASSES, MOST_EACH, LONGEST_NAME, MOST_BYTES = 200, 50, 64, 1_000_000
# Records and reports list labels, and topics and spreadsheets quote them.
_NAME_MARKS = " -_/'()&."
_QUOTING = 'a name with spaces, dots or accents needs quotes, as in ["Leaf blower"]'


class OwnClass(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    descriptions: list[
        Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=300)]
    ] = Field(default=[], max_length=MOST_EACH)
    examples: list[Path] = Field(default=[], max_length=MOST_EACH)
    threshold: float | None = Field(default=None, ge=0, le=1)

    @field_validator("descriptions", "examples", mode="before")
    @classmethod
    def _one_is_a_list(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value


def read_classes(path: Path) -> dict[str, OwnClass]:
    """Examples are found from the file's folder."""
    entries = _entries(path)
    if not 0 < len(entries) <= MOST_CLASSES:
        raise InputError(f"{path} names {len(entries)} classes; it must name 1 to {MOST_CLASSES}")
    _check_names(path, (name for name, _ in entries))
    classes = {}
    for name, entry in entries:
        if not isinstance(entry, dict):
            raise InputError(f"{path}: {name} must be a table, such as [Jackhammer]")
        if any(isinstance(value, dict) for value in entry.values()):
            raise InputError(f"{path}: {name} holds another table; {_QUOTING}")
        try:
            own = OwnClass.model_validate(entry)
        except ValidationError as error:
            raise InputError(f"{path}: {name}: {first_problem(error)}") from None
        examples = [path.parent / _from_home(example) for example in own.examples]
        classes[name] = own.model_copy(update={"examples": examples})
    return classes


def _from_home(path: Path) -> Path:
    """A name such as ~take.wav is a file's, not a user's."""
    return path.expanduser() if path.parts[:1] == ("~",) else path


def _entries(path: Path) -> list[tuple[str, object]]:
    try:
        if path.stat().st_size > MOST_BYTES:
            raise InputError(f"{path} is larger than {MOST_BYTES:,} bytes, so it is no list of classes")
        text = path.read_text(encoding="utf-8-sig")
        if path.suffix.lower() == ".toml":
            entries = list(tomli.loads(text).items())
        else:
            entries = [(line, {}) for line in text.splitlines() if line.strip()[:1] not in ("", "#")]
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except tomli.TOMLDecodeError as error:
        hint = f"; {_QUOTING}" if "table declaration" in str(error) or "key part" in str(error) else ""
        raise InputError(f"{path} is not valid TOML: {error}{hint}") from None
    return [(_tidied(name), entry) for name, entry in entries]


def _tidied(name: str) -> str:
    """Editors curl apostrophes, and macOS parts accents from their letters."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\u2019", "'").split())


def _check_names(path: Path, names: Iterable[str]) -> None:
    taken = {label.casefold(): "is one of the starter's classes already" for label in BUILT_IN_LABELS}
    for name in names:
        plain = all(unicodedata.category(sign)[0] in "LMN" or sign in _NAME_MARKS for sign in name)
        if not (plain and name[:1].isalnum() and len(name) <= LONGEST_NAME):
            raise InputError(
                f"{path}: {name[:LONGEST_NAME]!r} cannot be a class's name, which is up to {LONGEST_NAME} "
                f"letters, digits, spaces and {_NAME_MARKS.strip()}; give one name a line, or use TOML"
            )
        if name.casefold() in taken:
            raise InputError(f"{path}: {name!r} {taken[name.casefold()]}")
        taken[name.casefold()] = "is there twice"
