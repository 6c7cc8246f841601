import csv
import io

from hypothesis import given
from hypothesis import strategies as st

from geoat_edge.core.tables import HEADER_LINES, Header, find_header


@given(
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    st.lists(st.text('abc ,;\t"\0'), max_size=HEADER_LINES - 1),
)
def test_a_header_is_found_below_any_notes(delimiter, quoting, notes):
    line = io.StringIO()
    csv.writer(line, delimiter=delimiter, quoting=quoting).writerow(["\ufeffFile ", "Duration-S", "", ""])
    found = find_header([*notes, line.getvalue()], ["file", "duration_s"])
    assert found == Header(len(notes), delimiter, ["file", "duration_s"])


def test_the_search_ends_after_the_opening_lines():
    assert find_header(["x" * 200_000, *[""] * HEADER_LINES, "file"], ["file"]) is None
