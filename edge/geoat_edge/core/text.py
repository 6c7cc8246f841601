"""Showing text that someone else wrote."""


def printable(text: str) -> str:
    """A file name, label, map tag or message must not break a line or steer the terminal."""
    return "".join(char if char.isprintable() else " " for char in text)
