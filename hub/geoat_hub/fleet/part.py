"""Orders, as a part of the hub."""

from geoat_hub.parts import Part

PART = Part("fleet")
