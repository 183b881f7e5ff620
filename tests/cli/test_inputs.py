import io
import os
from pathlib import Path

import pytest

from sayso.cli.inputs import read_text
from sayso.errors import SaysoError


@pytest.mark.parametrize("form", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1252"])
def test_a_file_gives_the_same_text_however_it_was_saved(tmp_path, capsys, form):
    (path := tmp_path / "t.txt").write_bytes("My café order\r\nis late\r\n".encode(form))
    assert read_text(None, path) == "My café order\nis late"
    assert ("Windows-1252" in capsys.readouterr().err) == (form == "cp1252")


@pytest.mark.parametrize(
    ("text", "form"),
    [("Привет", "cp1251"), ("Где моя посылка?", "cp1251"), ("荷物はどこですか", "shift_jis")],
)
def test_another_code_page_has_to_be_named(tmp_path, text, form):
    (path := tmp_path / "t.txt").write_bytes(text.encode(form))
    with pytest.raises(SaysoError) as caught:
        read_text(None, path)
    assert "--encoding" in caught.value.message("command")
    assert read_text(None, path, form) == text


def test_a_file_may_be_a_pipe(monkeypatch):
    read, write = os.pipe()
    with os.fdopen(read, "rb") as pipe:
        os.write(write, b"late\n")
        os.close(write)
        assert read_text(None, Path(f"/dev/fd/{pipe.fileno()}")) == "late"
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"late\n")))
    assert read_text(None, Path("/dev/stdin")) == "late"
