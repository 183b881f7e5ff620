import io
import os
import subprocess
import sys

import pytest

from sayso.tables import ReadOptions, TableError, open_table
from tests.tables.files import cells, copied, saved


def test_reading_a_table_loads_no_model_code(tmp_path):
    saved(tmp_path, "a,b\nx,y\n")
    script = "import sys, sayso.tables as t; list(t.open_table('t.csv').rows()); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True).split()
    own = {name.split(".")[1] for name in loaded if name.startswith("sayso.")}
    assert "tables" in own
    assert not own & {"model", "jobs", "backends", "checkpoint", "runtime", "decide", "generate", "label"}
    assert not {"numpy", "tokenizers", "openvino", "torch", "llguidance"} & set(loaded)


@pytest.mark.parametrize(
    ("options", "keyword", "flag"),
    [({"header": False}, "header=False", "--no-header"), ({"header_row": 2}, "header_row=", "--header-row")],
)
def test_each_audience_is_told_of_its_own_setting(tmp_path, options, keyword, flag):
    with pytest.raises(TableError) as caught:
        open_table(saved(tmp_path, '{"a": 1}', "t.jsonl"), ReadOptions(**options))
    assert str(caught.value).startswith(f"{keyword} does not apply")
    assert caught.value.message("command").startswith(f"{flag} does not apply")


def test_a_note_names_the_flag_on_the_command_line(tmp_path):
    (note,) = open_table(saved(tmp_path, "Tickets\na,b,c\nx,y,z\n")).notes
    assert note.endswith("pass header_row=.") and note.command.endswith("pass --header-row.")


@pytest.mark.parametrize("form", ["csv", "json", "parquet", "xlsx"])
def test_a_pipe_gives_any_format(tmp_path, monkeypatch, form):
    content = copied({"a": ["x"], "b": ["é"]}, tmp_path / f"t.{form}").read_bytes()
    read, write = os.pipe()
    with os.fdopen(read, "rb") as pipe:
        os.write(write, content)
        os.close(write)
        assert cells(f"/dev/fd/{pipe.fileno()}") == [("a", "b"), ("x", "é")]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
    assert cells("/dev/stdin") == [("a", "b"), ("x", "é")]


def test_a_redirected_file_is_an_input(tmp_path):
    (source := saved(tmp_path, '{"a": 1}\n', "t.jsonl")).chmod(0o600)
    script = (
        "from sayso.tables import *; t = open_table('-')\n"
        "for name in 'o.jsonl', 't.jsonl': write_table(name, t, [], [], overwrite=True)"
    )
    with source.open() as stdin:
        done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, stdin=stdin, capture_output=True)
    assert b"t.jsonl is the input" in done.stderr
    assert (tmp_path / "o.jsonl").stat().st_mode & 0o777 == 0o600
