"""Small maps that the tests draw, and looking positions up in them."""

from itertools import count
from xml.sax.saxutils import quoteattr

from geoat_edge.core.messages import Position
from geoat_edge.maps.osm_pairs import SquareRule

CENTRE = 10.01, 20.01  # the middle of a tile; a square of 1000 m reaches 0.0045° from it


def look(surroundings, at=CENTRE, **rule):
    return surroundings.at(Position(lat=at[0], lon=at[1], source="fixed"), SquareRule(**rule))


def ring(reach, at=CENTRE):
    """A closed square of (lat, lon) points, `reach` degrees from its centre."""
    corners = (-1, -1), (-1, 1), (1, 1), (1, -1), (-1, -1)
    return [(at[0] + north * reach, at[1] + east * reach) for north, east in corners]


class Drawing:
    """OpenStreetMap XML. In a way, None is a node that the extract lacks."""

    def __init__(self, ids=None):
        self.objects = []
        self._ids = ids or count(1)

    def node(self, at=CENTRE, **pairs):
        return self._add("node", f'lat="{at[0]:.7f}" lon="{at[1]:.7f}"', "", pairs)

    def way(self, points, **pairs):
        ids = {point: self.node(point) if point else next(self._ids) for point in dict.fromkeys(points)}
        return self._add("way", "", "".join(f'<nd ref="{ids[point]}"/>' for point in points), pairs)

    def relation(self, ways=(), nodes=(), **pairs):
        members = [("way", way) for way in ways] + [("node", node) for node in nodes]
        body = "".join(f'<member type="{kind}" ref="{id}" role=""/>' for kind, id in members)
        return self._add("relation", "", body, pairs)

    def save(self, path, header=""):
        path.write_text(f'<?xml version="1.0"?><osm version="0.6">{header}{"".join(self.objects)}</osm>')
        return path

    def _add(self, kind, attributes, body, pairs):
        id = next(self._ids)
        body += "".join(f'<tag k="{key}" v={quoteattr(value)}/>' for key, value in pairs.items())
        self.objects.append(f'<{kind} id="{id}" {attributes}>{body}</{kind}>')
        return id


def one_node(path, **pairs):
    drawing = Drawing()
    drawing.node(**pairs)
    return drawing.save(path)
