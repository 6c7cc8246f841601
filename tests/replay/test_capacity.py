import os

import pytest

from geoat_edge.replay import capacity

MB = 10**6


@pytest.fixture
def limit(tmp_path, monkeypatch):
    """A machine with 16 cores, whose control group has these files."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(16))
    monkeypatch.setattr(capacity, "_CGROUPS", tmp_path)
    monkeypatch.setattr(capacity, "_MEMBERSHIP", tmp_path / "membership")
    (tmp_path / "membership").write_text("4:memory:/box\n3:cpu,cpuacct:/box\n0::/slice/unit\n")

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write


def test_a_short_job_gets_one_process_and_a_long_one_the_cores(limit):
    limit({"slice/unit/cpu.max": "max 100000", "cpu,cpuacct/box/cpu.cfs_quota_us": -1})
    assert [capacity.processes_for(windows, MB) for windows in (1, 47, 100, 9999)] == [1, 1, 4, 16]
    assert capacity.processes_for(9999, MB, threads=4) == 4


@pytest.mark.parametrize(
    "files",
    [
        {"slice/cpu.max": "250000 100000"},
        {"cpu,cpuacct/cpu.cfs_quota_us": 300000, "cpu,cpuacct/cpu.cfs_period_us": 100000},
        {
            "slice/unit/memory.max": 90 * MB,
            "slice/unit/memory.current": 80 * MB,
            "slice/unit/memory.stat": f"anon 1\ninactive_file {30 * MB}",
        },
        {
            "memory/box/memory.limit_in_bytes": 50 * MB,
            "memory/box/memory.usage_in_bytes": 10 * MB,
            "memory/box/memory.stat": "total_inactive_file 0",
        },
    ],
)
def test_a_control_groups_limits_count(limit, files):
    limit(files)
    assert capacity.processes_for(9999, 10 * MB) == 3
