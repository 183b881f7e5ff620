import json

import pytest


@pytest.fixture(autouse=True)
def _tiny(tiny_folder, monkeypatch):
    monkeypatch.setenv("SAYSO_MODEL", str(tiny_folder))


def test_generate(run, tmp_path):
    (tmp_path / "s.json").write_text('{"type": "integer", "minimum": 10, "maximum": 19}')
    (tmp_path / "g.lark").write_text('start: "a" ("b" | "c")')
    assert int(run("generate", "go", "--json-schema", "s.json")[0]) in range(10, 20)
    assert run("generate", "go", "--grammar", "g.lark")[0] in ("ab\n", "ac\n")
    done = json.loads(
        run("generate", "go", "--choice", "x", "--choice", "y", "--beams", "2", "--results", "2", "--json")[0]
    )
    assert {done["text"], done["alternatives"][0]["text"]} == {"x", "y"}
    assert "cut after 3 tokens" in run("generate", "go", "--max-tokens", "3")[1]


def test_a_file_is_read_in_the_encoding_that_is_named(run, tmp_path):
    (tmp_path / "g.lark").write_bytes('start: "да"'.encode("cp1251"))
    assert run("generate", "go", "--grammar", "g.lark", "--encoding", "cp1251")[0] == "да\n"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--regex", "("], "regex"),
        (["--json-schema", "none.json"], "none.json"),
        (["--regex", "a{99}", "--max-tokens", "3"], "incomplete"),
    ],
)
def test_an_error_is_one_line_and_status_2(run, flags, message):
    _, err = run("generate", "a", *flags, status=2)
    assert message in err and err.count("\n") == 1
