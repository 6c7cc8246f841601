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
eval "$BOARD"
systemd/install.sh "$MODEL"
echo 'node = "edited"' >>/etc/geoat/geoat.toml
systemd/install.sh "$MODEL"
tail -n 1 /etc/geoat/geoat.toml
systemctl is-enabled geoat
stat -c '%U %a' /var/lib/geoat
"""
# Release 0.1.0 failed there, and left an environment that sees the system's packages.
JETPACK_6 = """
echo '# R36 (release), REVISION: 4.3' >/etc/nv_tegra_release
mkdir /opt/ubuntu
mount --bind {ubuntu} /opt/ubuntu
export PYTHON=/opt/ubuntu/bin/python3
$PYTHON -m venv --system-site-packages /opt/geoat
/opt/geoat/bin/pip --version
trap '/opt/geoat/bin/pip freeze' EXIT
"""
# Ubuntu 22.04's versions, of packages that JetPack's desktop has and that geoat's libraries would import.
APT_PACKAGES = ["numpy==1.21.5", "packaging==21.3", "pandas==1.3.5", "setuptools==59.6.0", "pip==22.0.2"]


def analyze(tmp_path, *arguments):
    (tmp_path / "geoat.service").write_text(UNIT.replace("/opt/geoat/bin", str(BIN)))
    return subprocess.run(["systemd-analyze", *arguments, tmp_path / "geoat.service"]).returncode


def test_the_unit_is_valid(tmp_path):
    assert analyze(tmp_path, "verify", "--recursive-errors=no") == 0


def test_the_unit_scores_2_5_or_better_and_hides_no_device(tmp_path):
    assert analyze(tmp_path, "security", "--offline=true", "--threshold=25") == 0
    keys = {line.partition("=")[0] for line in UNIT.splitlines()}
    assert not keys & {"PrivateDevices", "DeviceAllow", "DevicePolicy", "ProtectClock"}


def test_the_unit_waits_for_the_gpu_s_modules():
    (after,) = [line for line in UNIT.splitlines() if line.startswith("After=")]
    assert "nv-load-display-modules.service" in after.split()


@pytest.fixture
def install_twice(tmp_path, tiny_model):
    if subprocess.run(["unshare", "--mount", "true"]).returncode:
        pytest.skip("needs root, for a mount namespace")

    def install(board=""):
        env = os.environ | {"SCRATCH": str(tmp_path), "MODEL": str(tiny_model), "BOARD": board}
        command = ["unshare", "--mount", "sh", "-c", INSTALL_TWICE]
        result = subprocess.run(command, cwd=REPOSITORY, env=env, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr[-3000:]
        assert result.stdout.count("/var/lib/geoat/models/model-tiny-") == 2
        assert 'node = "edited"\nenabled\ngeoat 700\n' in result.stdout
        return result

    return install


@pytest.fixture
def ubuntu_22_04(python310):
    """Its Python, the pip that its venv module installs, its packages, and a stand-in for TensorRT's."""
    prefix = python310()
    pip, library = [prefix / "bin/python", "-m", "pip", "--quiet"], prefix / "lib/python3.10"
    subprocess.run([*pip, "download", "--dest", library / "ensurepip/_bundled", "pip==22.0.2"], check=True)
    edit = 's/^_PIP_VERSION = .*/_PIP_VERSION = "22.0.2"/'
    subprocess.run(["sed", "-i", edit, library / "ensurepip/__init__.py"], check=True)
    subprocess.run([*pip, "install", "--no-compile", *APT_PACKAGES], check=True)
    (library / "site-packages/tensorrt").mkdir()
    (library / "site-packages/tensorrt/__init__.py").write_text('__version__ = "10.3.0"')
    return prefix


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_the_install_script_can_run_twice_and_puts_the_model_in_place(install_twice):
    assert "GPU" not in install_twice().stderr


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_on_jetpack_6_the_node_gets_tensorrt_and_no_other_package_of_the_system(install_twice, ubuntu_22_04):
    result = install_twice(JETPACK_6.format(ubuntu=ubuntu_22_04))
    assert result.stdout.startswith("pip 22.0.2 ")
    assert "cuda-python==12.6.2.post1" in result.stdout
    assert not set(APT_PACKAGES) & set(result.stdout.splitlines())
    assert "using the CPU: no usable NVIDIA GPU" in result.stderr and "cannot import" not in result.stderr
