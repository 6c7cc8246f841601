import os

import geoat_edge  # noqa: F401  turns library telemetry off before any library is imported

# Some mirrors have users set this to decades, which overflows the hub client's timer. Weeks wait as well.
_PATIENCE, _LONGEST_S = "HF_HUB_ETAG_TIMEOUT", 2_000_000
if os.environ.get(_PATIENCE, "").isdecimal():
    os.environ[_PATIENCE] = str(min(int(os.environ[_PATIENCE]), _LONGEST_S))
