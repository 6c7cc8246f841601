"""Finding the header of a CSV file as a spreadsheet saved it."""

import csv
import re
from collections.abc import Callable, Collection, Iterable
from itertools import islice
from typing import NamedTuple

HEADER_LINES = 20  # titles and notes may stand above the header
_DELIMITERS = ",;\t|"


class Header(NamedTuple):
    lines_above: int
    delimiter: str
    columns: list[str]


def column_name(title: str) -> str:
    """` Duration s` is `duration_s`. A file that was joined to another may bring its byte-order mark."""
    return re.sub(r"[\s-]+", "_", title.replace("\ufeff", "").strip().lower())


def find_header(
    lines: Iterable[str], needed: Collection[str], name_of: Callable[[str], str] = column_name
) -> Header | None:
    """The first of the opening lines that names every `needed` column, without its trailing empty cells."""
    for number, line in enumerate(islice(lines, HEADER_LINES)):
        for delimiter in _DELIMITERS:
            try:
                titles = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            except csv.Error:  # a cell too long for a title, or not text at all
                continue
            columns = list(map(name_of, titles))
            if all(name in columns for name in needed):
                while not columns[-1]:
                    columns.pop()
                return Header(number, delimiter, columns)
    return None
