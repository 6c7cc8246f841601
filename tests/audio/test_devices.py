import pytest

from geoat_edge.core.errors import ServiceError
from geoat_edge.sources.devices import Device, choose_device
from tests.support.microphone import VirtualMicrophone, alsa_home, file_microphone
from tests.support.processes import assert_one_line_error, edge

DEVICES = [
    Device(0, "USB PnP Sound Device: Audio (hw:2,0)", 48000, 1, False),
    Device(1, "USB Camera: Audio (hw:3,0)", 16000, 2, False),
    Device(2, "sysdefault", 48000, 2, False),
    Device(3, "default", 44100, 2, True),
]


@pytest.mark.parametrize(
    ("name", "index"), [(None, 3), ("default", 3), ("pnp", 0), ("USB PnP Sound Device: Audio (hw:1,0)", 0)]
)
def test_a_microphone_is_found_by_name_even_on_another_card_number(name, index):
    assert choose_device(DEVICES, name).number == index


@pytest.mark.parametrize(
    ("name", "problem"), [("USB", "matches several"), ("Zoom", "no free microphone named")]
)
def test_a_name_that_fits_none_or_several_lists_the_choices(name, problem):
    with pytest.raises(ServiceError, match=f"{problem}.*USB Camera"):
        choose_device(DEVICES, name)


def test_devices_lists_what_portaudio_sees(tmp_path):
    assert "filemic\t44100 Hz" in edge("devices", env=file_microphone(tmp_path, [0])).stdout


def test_a_broken_alsa_configuration_gets_one_line(tmp_path):
    (tmp_path / ".asoundrc").write_text("pcm.microphone { type hw\n")
    assert_one_line_error(edge("devices", env=alsa_home(tmp_path)), ".asoundrc")


@pytest.mark.slow
def test_a_frozen_sound_server_gets_one_line():
    with VirtualMicrophone() as microphone:
        microphone.hang()
        assert_one_line_error(edge("devices", env=microphone.env), "restart PulseAudio")
