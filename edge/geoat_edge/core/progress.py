"""The progress bar that every long job shows."""

from rich.console import Console
from rich.progress import Progress


def progress_bar(enabled: bool = True) -> Progress:
    """Shown on stderr, and only on a terminal."""
    console = Console(stderr=True)
    return Progress(
        console=console, transient=True, redirect_stdout=False, disable=not (enabled and console.is_terminal)
    )
