"""How a pair, which OpenStreetMap calls a tag, is spelt, and which pairs make up a place."""

from pydantic import BaseModel, ConfigDict, Field

# The keys that maps store, in the order of the Overpass query.
OSM_KEYS = (
    "amenity", "landuse", "natural", "highway", "building", "leisure", "waterway",
    "railway", "aeroway", "tourism", "shop", "man_made", "public_transport",
)  # fmt: skip
SMALLEST_SIDE_M = 50  # maps keep only the outline of an area too small to enclose such a square
LARGEST_SIDE_M = 5000


class SquareRule(BaseModel):
    """Which pairs around a position a model reads."""

    model_config = ConfigDict(frozen=True)

    keys: tuple[str, ...] = OSM_KEYS
    side_m: float = Field(default=1000, ge=SMALLEST_SIDE_M, le=LARGEST_SIDE_M)
    enclosing: bool = True  # whether an area counts when it encloses the square without meeting its edge


def spell(key: str, value: str) -> str:
    return f"{key}={value}"


def key_of(pair: str) -> str:
    return pair.partition("=")[0]


def canonical(pair: str) -> str:
    """The spelling in a model's table. Geo-ATBench capitalises at random, and its BERT ignores case."""
    key, _, value = pair.lower().partition("=")
    return spell(key.strip(), value.strip())
