"""Print the common OSM tags that every exported model knows, from releases of the iD editor's presets.

npm pack @openstreetmap/id-tagging-schema@6.19.2 @openstreetmap/id-tagging-schema@7.4.0
python scripts/common_tags.py openstreetmap-id-tagging-schema-*.tgz > export/geoat_export/common_tags.txt
"""

import json
import sys
import tarfile
from collections.abc import Iterator

from geoat_edge.maps.osm_pairs import OSM_KEYS, canonical, spell

# Found in the extracts of several towns, though no preset offers them.
ADDED = ("amenity=emergency_phone", "building=kiosk", "building=museum")


def pairs(archive: tarfile.TarFile) -> Iterator[tuple[str, str]]:
    presets, fields, deprecated = (
        json.load(archive.extractfile(f"package/dist/{name}.json"))
        for name in ("presets", "fields", "deprecated")
    )
    for preset in presets.values():
        yield from (preset["tags"] | preset.get("addTags", {})).items()
    for field in fields.values():
        yield from ((field.get("key"), value) for value in field.get("options", []))
    # Editors no longer offer these, but maps still hold them.
    for change in deprecated:
        yield from change["old"].items()
        yield from change.get("replace", {}).items()
    yield from ((key, "yes") for key in OSM_KEYS)


if __name__ == "__main__":
    tags = set(ADDED)
    for path in sys.argv[1:]:
        with tarfile.open(path) as archive:
            tags |= {
                spell(key, value) for key, value in pairs(archive) if key in OSM_KEYS and value[0] not in "*$"
            }
    print("\n".join(sorted(set(map(canonical, tags)))))
