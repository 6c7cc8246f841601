import os
import subprocess

import pytest

from tests.support.processes import BIN
from tests.support.shared import REPOSITORY

UNIT = (REPOSITORY / "systemd/geoat.service").read_text()

# Everything that the script changes lands in overlays that end with the test.
INSTALL_TWICE = """
set -eu
mount -t tmpfs scratch "$SCRATCH"
for folder in etc opt usr var; do
    mkdir "$SCRATCH/$folder" "$SCRATCH/$folder.work"
    mount -t overlay -o "lowerdir=/$folder,upperdir=$SCRATCH/$folder,workdir=$SCRATCH/$folder.work" \\
        overlay "/$folder"
done
[ ! -d /run/systemd ] || mount -t tmpfs no-manager /run/systemd
systemd/install.sh "$MODEL"
echo 'node = "edited"' >>/etc/geoat/geoat.toml
systemd/install.sh "$MODEL"
tail -n 1 /etc/geoat/geoat.toml
systemctl is-enabled geoat
stat -c '%U %a' /var/lib/geoat
"""


def analyze(tmp_path, *arguments):
    (tmp_path / "geoat.service").write_text(UNIT.replace("/opt/geoat/bin", str(BIN)))
    return subprocess.run(["systemd-analyze", *arguments, tmp_path / "geoat.service"]).returncode


def test_the_unit_is_valid(tmp_path):
    assert analyze(tmp_path, "verify", "--recursive-errors=no") == 0


def test_the_unit_scores_2_5_or_better_and_hides_no_device(tmp_path):
    assert analyze(tmp_path, "security", "--offline=true", "--threshold=25") == 0
    keys = {line.partition("=")[0] for line in UNIT.splitlines()}
    assert not keys & {"PrivateDevices", "DeviceAllow", "DevicePolicy", "ProtectClock"}


@pytest.mark.timeout(1500)
def test_the_install_script_can_run_twice_and_puts_the_model_in_place(tmp_path, tiny_model):
    if subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs root, for a mount namespace")
    env = os.environ | {"SCRATCH": str(tmp_path), "MODEL": str(tiny_model)}
    result = subprocess.run(
        ["unshare", "--mount", "sh", "-c", INSTALL_TWICE],
        cwd=REPOSITORY,
        env=env,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr[-3000:]
    assert result.stdout.count("/var/lib/geoat/models/model-tiny-") == 2
    assert result.stdout.splitlines()[-3:] == ['node = "edited"', "enabled", "geoat 700"]
