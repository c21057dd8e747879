import pytest

from memwarden.config.secrets import Secrets
from memwarden.core.errors import SetupError


def test_the_variable_beats_the_file(tmp_path):
    (tmp_path / "support-db").write_text("from file")
    secrets = Secrets({"MEMWARDEN_SECRET_SUPPORT_DB": "from variable"}, tmp_path)
    assert secrets.read("support-db") == "from variable"


@pytest.mark.parametrize(
    "data", [b" pw ", b" pw \n", b"\xef\xbb\xbf pw \r\n", " pw \r\n".encode("utf-16")]
)
def test_only_the_line_ending_is_stripped_from_a_file(tmp_path, data):
    (tmp_path / "db").write_bytes(data)
    assert Secrets({}, tmp_path).read("db") == " pw "


def test_a_rotated_file_is_read_afresh(tmp_path):
    secrets = Secrets({}, tmp_path)
    for value in ("one", "two"):
        (tmp_path / "db").write_text(value)
        assert secrets.read("db") == value


@pytest.mark.parametrize("name", ["../outside", "a/../../outside", "..", "", "{root}/outside"])
def test_a_name_cannot_leave_the_folder(tmp_path, name):
    (tmp_path / "outside").write_text("value")
    (tmp_path / "secrets/a").mkdir(parents=True)
    with pytest.raises(SetupError, match="must be a secret's name"):
        Secrets({}, tmp_path / "secrets").read(name.format(root=tmp_path))


def test_a_missing_secret_says_where_to_put_it(tmp_path):
    with pytest.raises(SetupError, match=r"^database_secret: .*MEMWARDEN_SECRET_SUPPORT_DB"):
        Secrets({}, tmp_path).read("support-db", "database_secret")


def test_a_secret_pasted_in_place_of_its_name_is_not_repeated():
    with pytest.raises(SetupError) as caught:
        Secrets({}).read("sk-4f9a8b7c6d5e4f3a2b1c")
    assert "4f9a" not in str(caught.value).lower()
