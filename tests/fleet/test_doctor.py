import pytest

from geoat_hub.fleet.keyring import PrivateKey
from tests.support.microphone import RATE, file_microphone
from tests.support.processes import edge, free_port
from tests.support.tiny_bundle import tone


@pytest.mark.slow
def test_doctor_names_the_fleet_key_or_what_is_wrong_with_its_file(tmp_path):
    key, path = PrivateKey.new().public, tmp_path / "fleet.key"
    flags = "--device=filemic", "--position=45,-30", "--model=nowhere", "--overpass=off"
    flags += f"--mqtt=mqtt://127.0.0.1:{free_port()}", f"--fleet-key={path}", f"--state-dir={tmp_path}"
    for text, verdict, said in [("", "FAIL", "geoat-hub key"), (key.model_dump_json(), "ok", key.id)]:
        path.write_text(text)
        result = edge("doctor", *flags, env=file_microphone(tmp_path, tone(300, 5, RATE)))
        line = result.stdout.splitlines()[-1]
        assert line.split()[:2] == [verdict, "fleet"] and said in line
