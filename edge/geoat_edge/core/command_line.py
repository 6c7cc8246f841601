"""Taking secrets out of the command line that `ps` shows to every user."""

import contextlib
import re
from pathlib import Path

# Cameras take passwords in the path and the query too, so all of their URL goes.
_SECRET = re.compile(rb"(?i)(?:rtsps?|https?)://([^\0]+)|://([^\0]+)(?=@)")
_ARG_START = 45  # in /proc/PID/stat, counted from the field after the program's name


def hide_url_secrets() -> None:
    """Python has its own copy of the arguments, which stays whole."""

    def starred(match: re.Match[bytes]) -> bytes:
        kept = match.start(match.lastindex or 0) - match.start()
        return match[0][:kept].ljust(len(match[0]), b"*")

    with contextlib.suppress(OSError):  # only Linux has /proc
        shown = Path("/proc/self/cmdline").read_bytes()
        if (hidden := _SECRET.sub(starred, shown)) != shown:
            start = int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[_ARG_START])
            with Path("/proc/self/mem").open("r+b", buffering=0) as memory:
                memory.seek(start)
                memory.write(hidden)
