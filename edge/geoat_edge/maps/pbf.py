"""Reads an .osm.pbf file as arrays, since a Python object for each node takes longer than all the rest.

The format: https://wiki.openstreetmap.org/wiki/PBF_Format. A damaged file raises one of DAMAGE.
"""

import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from google.protobuf import descriptor_pb2, message, message_factory

from geoat_edge.maps.osm_pairs import OSM_KEYS

DAMAGE = ValueError, IndexError, zlib.error, message.DecodeError
UNITS_PER_DEGREE = 10_000_000
_MAX_HEADER_BYTES, _MAX_BLOCK_BYTES = 64 * 1024, 32 * 1024 * 1024  # the format's own limits
_PAIR_KEYS = frozenset(key.encode() for key in OSM_KEYS)
_KEYS = _PAIR_KEYS | {b"area", b"type"}
_WAYS, _RELATIONS = b"\x1a", b"\x22"  # a group holds one kind of object, so its first byte tells which

# The fields that are read, as `number: type name`; * marks a list. Protobuf merges the repeats of a field
# that is no list, so `Joined` reads a whole group as one object, whose lists run on from one to the next.
_TAGGED = {2: "*uint32 keys", 3: "*uint32 values"}
_MESSAGES = {
    "Header": {1: "bytes kind", 3: "int32 size"},
    "Blob": {1: "bytes raw", 3: "bytes deflated"},
    "Strings": {1: "*bytes items"},
    "Block": {1: "Strings strings", 2: "*bytes groups", 17: "int32 step", 19: "int64 lat", 20: "int64 lon"},
    "Dense": {1: "*sint64 ids", 8: "*sint64 lats", 9: "*sint64 lons", 10: "*int32 tags"},
    "Node": {1: "*sint64 ids", **_TAGGED, 8: "*sint64 lats", 9: "*sint64 lons"},
    "Way": {1: "*int64 ids", **_TAGGED, 8: "*sint64 nodes"},
    "Relation": {1: "int64 id", **_TAGGED, 9: "*sint64 members", 10: "*int32 kinds"},
    "Group": {1: "*Node nodes", 2: "Dense dense", 3: "*Way ways", 4: "*bytes relations"},
    "Joined": {1: "Node nodes", 3: "Way ways"},
    "Ids": {1: "*int64 ids"},
    "WayIds": {3: "Ids ways"},
}


def _message_classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="osm.proto")
    for title, fields in _MESSAGES.items():
        described = file.message_type.add(name=title)
        for number, text in fields.items():
            kind, name = text.lstrip("*").split()
            field = described.field.add(name=name, number=number)
            field.label = field.LABEL_REPEATED if text[0] == "*" else field.LABEL_OPTIONAL
            if kind in _MESSAGES:
                field.type, field.type_name = field.TYPE_MESSAGE, kind
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
    return message_factory.GetMessages([file])


_CLASSES = _message_classes()


class Tags(NamedTuple):
    """Those whose keys maps read, in the order of their objects."""

    owner: np.ndarray  # the index of each tag's object
    entry: np.ndarray  # its index in `distinct`
    distinct: list[tuple[str, str]]

    def of(self, objects: np.ndarray) -> list[dict[str, str]]:
        starts, ends = (self.owner.searchsorted(objects + step).tolist() for step in (0, 1))
        tags = [self.distinct[entry] for entry in self.entry.tolist()]
        return [dict(tags[start:end]) for start, end in zip(starts, ends, strict=True)]


class Nodes(NamedTuple):
    ids: np.ndarray
    tags: Tags
    places: np.ndarray  # a row of longitudes and a row of latitudes, in UNITS_PER_DEGREE


class Ways(NamedTuple):
    ids: np.ndarray
    tags: Tags
    counts: np.ndarray
    nodes: np.ndarray  # `counts` ids for each way in turn


class Relation(NamedTuple):
    id: int
    tags: dict[str, str]
    nodes: np.ndarray
    ways: np.ndarray


class PbfFile:
    """Takes a pass for each kind of object, so the file need not be sorted."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._blobs = list(_find_blobs(path))
        self._later: dict[bytes, dict[tuple[int, int], None]] = {_WAYS: {}, _RELATIONS: {}}
        self._way_ids: list[np.ndarray] = []

    def has_common_compression(self) -> bool:
        """Whether it has zlib or none, which is all that this module reads."""
        return all(blob.raw or blob.deflated for blob in map(self._blob, self._blobs[:1]))

    def nodes(self) -> Iterator[Nodes]:
        """Call it first, since it notes where the other kinds are."""
        for span, block in self._blocks(self._blobs):
            for data in block.groups:
                if data[:1] in self._later:
                    self._later[data[:1]][span] = None
                    if data.startswith(_WAYS):
                        self._way_ids.append(_array(_parse("WayIds", data).ways.ids))
                elif (group := _parse("Group", data)).dense.ids:
                    yield _dense_nodes(block, group.dense)
                elif group.nodes:
                    joined = _parse("Joined", data).nodes
                    ids, tags = _ids_and_tags(block, group.nodes, joined)
                    yield _nodes(block, ids, tags, _array(joined.lons), _array(joined.lats))

    def way_ids(self) -> np.ndarray:
        return np.concatenate([np.empty(0, np.int64), *self._way_ids])

    def ways(self) -> Iterator[Ways]:
        for block, data in self._groups(_WAYS):
            ways, joined = list(_parse("Group", data).ways), _parse("Joined", data).ways
            counts = np.array([len(way.nodes) for way in ways])
            yield Ways(*_ids_and_tags(block, ways, joined), counts, _summed(joined.nodes, counts))

    def relations(self) -> Iterator[Relation]:
        """Those with a key that gives a pair. One at a time, since a group may have millions of members."""
        for block, data in self._groups(_RELATIONS):
            strings = list(block.strings.items)
            wanted = {index for index, text in enumerate(strings) if text in _PAIR_KEYS}
            for each in _parse("Group", data).relations:
                if not wanted.isdisjoint((relation := _parse("Relation", each)).keys):
                    yield _relation(strings, relation)

    def _groups(self, kind: bytes) -> Iterator[tuple[Any, bytes]]:
        for _, block in self._blocks(self._later[kind]):
            yield from ((block, data) for data in block.groups if data.startswith(kind))

    def _blocks(self, spans: Iterable[tuple[int, int]]) -> Iterator[tuple[tuple[int, int], Any]]:
        """zlib lets other threads run, so the next few are inflated meanwhile."""
        with ThreadPoolExecutor(1) as inflater:
            ahead = []
            for span in spans:
                ahead.append((span, inflater.submit(self._inflated, span)))
                if len(ahead) > 4:
                    first, data = ahead.pop(0)
                    yield first, _parse("Block", data.result())
            for span, data in ahead:
                yield span, _parse("Block", data.result())

    def _blob(self, span: tuple[int, int]) -> Any:
        with self._path.open("rb") as file:
            file.seek(span[0])
            return _parse("Blob", file.read(span[1]))

    def _inflated(self, span: tuple[int, int]) -> bytes:
        blob = self._blob(span)
        if blob.HasField("raw"):
            return blob.raw
        stream = zlib.decompressobj()
        data = stream.decompress(blob.deflated, _MAX_BLOCK_BYTES)
        _require(stream.eof, "a block is cut short or too large")
        return data


def _find_blobs(path: Path) -> Iterator[tuple[int, int]]:
    """The offset and size of each block of objects."""
    end = path.stat().st_size
    with path.open("rb") as file:
        while (size := int.from_bytes(prefix := file.read(4), "big")) and len(prefix) == 4:
            is_first = file.tell() == 4
            _require(size <= _MAX_HEADER_BYTES, "a header is damaged")
            header = _parse("Header", file.read(size))
            _require(0 < header.size <= min(_MAX_BLOCK_BYTES, end - file.tell()), "it is cut short")
            if not is_first:
                # The first one's bounds would drop the other's features.
                _require(header.kind != b"OSMHeader", "another is joined to it; use `osmium merge`")
                _require(header.kind == b"OSMData", "a block is of an unknown kind")
                yield file.tell(), header.size
            file.seek(header.size, 1)
        # Padding is harmless, but zeros amid the data are a download that was never finished.
        while padding := file.read(_MAX_BLOCK_BYTES):
            _require(not padding.strip(b"\0"), "a header is damaged")


def _dense_nodes(block: Any, dense: Any) -> Nodes:
    """Its tags run key, value, key, value, with a 0 in a key's place after each node."""
    ids, stream = _array(dense.ids).cumsum(), _array(dense.tags)
    zeros = np.flatnonzero(stream == 0)
    ends = zeros[np.diff(zeros, prepend=-1) % 2 == 1]
    _require(len(ends) <= len(ids), "it has tags without a node")
    keys, values = np.delete(stream, ends).reshape(-1, 2).T
    tags = _tags(block, np.diff(ends, prepend=-1) // 2, keys, values)
    return _nodes(block, ids, tags, _array(dense.lons).cumsum(), _array(dense.lats).cumsum())


def _nodes(block: Any, ids: np.ndarray, tags: Tags, lons: np.ndarray, lats: np.ndarray) -> Nodes:
    _require(len(ids) == len(lons) == len(lats), "a node lacks its position")
    nanodegrees = np.stack([lons, lats]) * (block.step or 100) + [[block.lon], [block.lat]]
    return Nodes(ids, tags, nanodegrees // (10**9 // UNITS_PER_DEGREE))


def _relation(strings: list[bytes], relation: Any) -> Relation:
    tags = [(strings[key], strings[value]) for key, value in zip(relation.keys, relation.values, strict=True)]
    members, kinds = _array(relation.members).cumsum(), np.asarray(relation.kinds)
    read = {key.decode(): value.decode() for key, value in tags if key in _KEYS}
    return Relation(relation.id, read, nodes=members[kinds == 0], ways=members[kinds == 1])


def _ids_and_tags(block: Any, each: Any, joined: Any) -> tuple[np.ndarray, Tags]:
    _require(len(joined.ids) == len(each), "an object lacks its id")
    counts = np.array([len(item.keys) for item in each])
    return _array(joined.ids), _tags(block, counts, _array(joined.keys), _array(joined.values))


def _tags(block: Any, counts: np.ndarray, keys: np.ndarray, values: np.ndarray) -> Tags:
    strings = block.strings.items
    _require(counts.sum() == len(keys) == len(values), "a tag lacks its value")
    _require(all(0 <= part.min() <= part.max() < len(strings) for part in (keys, values) if len(part)),
             "a tag lacks its text")  # fmt: skip
    is_read = np.bincount(keys) > 0
    is_read[is_read] = [strings[key] in _KEYS for key in np.flatnonzero(is_read).tolist()]
    kept = np.flatnonzero(is_read[keys])
    codes, entry = np.unique(keys[kept] << 32 | values[kept], return_inverse=True)
    distinct = [
        (strings[code >> 32].decode(), strings[code & 0xFFFFFFFF].decode()) for code in codes.tolist()
    ]
    return Tags(np.repeat(np.arange(len(counts)), counts)[kept], entry, distinct)


def _summed(differences: Any, counts: np.ndarray) -> np.ndarray:
    """Each object's list counts up from 0 anew."""
    sums = np.concatenate([[0], _array(differences).cumsum()])
    return sums[1:] - np.repeat(sums[counts.cumsum() - counts], counts)


def _array(numbers: Any) -> np.ndarray:
    return np.asarray(numbers).astype(np.int64, copy=False)


def _parse(title: str, data: bytes) -> Any:
    return _CLASSES[title].FromString(data)


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)
