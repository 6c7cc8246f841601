import shutil
import subprocess

import pytest


@pytest.fixture(scope="session")
def python310(tmp_path_factory):
    """Makes a new Python 3.10, as JetPack 6 has, and gives its folder."""
    conda = shutil.which("micromamba") or pytest.skip("needs micromamba")

    def make(*flags):
        prefix = tmp_path_factory.mktemp("python") / "3.10"
        command = [conda, "create", "-qy", "-p", prefix, "--override-channels", "-c", "conda-forge", *flags]
        subprocess.run([*command, "python=3.10"], check=True)
        return prefix

    return make
