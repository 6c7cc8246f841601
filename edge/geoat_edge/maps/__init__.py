"""OpenStreetMap's pairs around a position."""

__all__ = ["grid", "map_file", "osm_pairs", "pack", "settings", "surroundings"]
