import pytest

from geoat_edge.core.errors import UsageError
from geoat_edge.fleet.keys import read_key
from geoat_hub.fleet.keyring import FILE, Keyring, PrivateKey
from tests.support.processes import run_program


@pytest.mark.slow
def test_the_command_prints_the_same_public_key_each_time_and_keeps_the_private_one_private(tmp_path):
    first, second = (run_program("geoat-hub", "key", f"--data={tmp_path / 'hub'}").stdout for _ in range(2))
    (tmp_path / "fleet.key").write_text(first)
    (private,) = Keyring(tmp_path / "hub").all()
    assert first == second
    assert read_key(tmp_path / "fleet.key") == private.public
    assert private.signing not in first + repr(private) and private.encryption not in first + repr(private)
    assert (tmp_path / "hub" / FILE).stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_key_file_opens_as_editors_and_shells_save_it(tmp_path, encoding):
    key = PrivateKey.new().public
    (tmp_path / "key").write_text(key.model_dump_json(indent=1) + "\n", encoding, newline="\r\n")
    assert read_key(tmp_path / "key") == key


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a fleet key"),
        ("[]", "not a fleet key"),
        ('{"signing": "ab"}', "signing"),
        ('{"format": 2}', "upgrade geoat"),
        ('{"format": 1, "private": []}', "private keys"),
    ],
)
def test_another_file_is_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "key").write_text(text)
    with pytest.raises(UsageError, match=cause):
        read_key(tmp_path / "key")


def test_what_was_encrypted_to_an_old_key_still_opens_after_a_rotation(tmp_path):
    keyring, sender = Keyring(tmp_path), PrivateKey.new()
    old = keyring.present().public
    assert keyring.present(rotate=True).public != old
    secret = sender.opener().exchange(old.recipient())
    assert keyring.named(old.id).opener().exchange(sender.public.recipient()) == secret


def test_a_signature_holds_for_one_purpose_only():
    key = PrivateKey.new()
    assert key.public.has_signed("piece", b"x", key.sign("piece", b"x"))
    assert not key.public.has_signed("order", b"x", key.sign("piece", b"x"))
