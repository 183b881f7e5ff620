import pytest

from sayso.cli.inputs import read_text
from sayso.errors import SaysoError


@pytest.mark.parametrize("form", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_file_gives_the_same_text_however_it_was_saved(tmp_path, capsys, form):
    (path := tmp_path / "t.txt").write_bytes("My café order\r\nis late\r\n".encode(form))
    assert read_text(None, path) == "My café order\nis late"
    assert ("Windows-1252" in capsys.readouterr().err) == (form == "cp1252")


def test_another_code_page_has_to_be_named(tmp_path):
    (path := tmp_path / "t.txt").write_bytes("Где моя посылка?".encode("cp1251"))
    with pytest.raises(SaysoError) as caught:
        read_text(None, path)
    assert "--encoding" in caught.value.message("command")
    assert read_text(None, path, "cp1251") == "Где моя посылка?"
