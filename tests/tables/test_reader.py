import subprocess
import sys

import pytest

from sayso.tables import ReadOptions, TableError, open_table
from tests.tables.files import saved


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
