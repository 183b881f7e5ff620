import io
import json
import os
import re
import subprocess
import sys

import pytest

from sayso.cli.main import main
from sayso.schema import PRESETS, read_schema

TEXT = "Café charged me twice.\nFix it."


@pytest.fixture
def run(tiny_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SAYSO_MODEL", str(tiny_folder))

    def run(*arguments, status=0, stdin=b""):
        monkeypatch.setattr("sys.argv", ["sayso", *arguments])
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as stopped:
            main()
        out, err = capsys.readouterr()
        assert (stopped.value.code or 0) == status, err
        return out, err

    return run


def test_decide_prints_a_table_in_which_text_stays_text(run):
    schema = json.dumps({"[bold]x": {"type": "enum", "choices": ["[/red]", "\x1b[2J", *"abcde"]}})
    out, err = run("decide", TEXT, "--schema", schema)
    assert "[bold]x" in out and "█" in out and "(2 more)" in out and "\x1b" not in out
    assert sum(map(float, re.findall(r"([\d.]+)%", out))) == pytest.approx(100, abs=0.5)
    assert "not calibrated" in err


def test_the_text_gives_the_same_answers_from_anywhere(run, tmp_path):
    def answers(*arguments, **keywords):
        return json.loads(run("decide", *arguments, "-s", "support-triage", "--json", **keywords)[0])

    expected = answers(TEXT)
    assert list(expected) == ["values", "answers", "timing", "usage"]
    assert answers(stdin=TEXT.encode() + b"\n")["answers"] == expected["answers"]
    assert answers("-", stdin=TEXT.encode())["answers"] == expected["answers"]
    for encoding in ("utf-8-sig", "utf-16", "cp1252"):
        (tmp_path / "t.txt").write_bytes(TEXT.replace("\n", "\r\n").encode(encoding))
        assert answers("--file", "t.txt")["answers"] == expected["answers"]


def test_a_cut_is_reported(run):
    out, err = run("decide", "x y " * 3000, "-s", "support-triage", "--json", "--truncate")
    assert f"{json.loads(out)['usage']['tokens_cut']:,} tokens were cut" in err


@pytest.mark.parametrize("preset", PRESETS)
def test_init_writes_a_commented_schema_and_keeps_an_edited_one(run, tmp_path, preset):
    run("init", preset, "-o", "s.yaml")
    assert read_schema(tmp_path / "s.yaml") == read_schema(preset)
    assert (tmp_path / "s.yaml").read_text(encoding="utf-8").startswith("#")
    assert "--overwrite" in run("init", "-o", "s.yaml", status=2)[1]
    assert read_schema(tmp_path / "s.yaml") == read_schema(preset)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["decide", "a"], "--schema"),
        (["decide", "a", "-s", "suport-triage"], "support-triage"),
        (["decide", "-s", "support-triage"], "no text"),
        (["decide", "-f", "none.txt", "-s", "support-triage"], "none.txt"),
        (["decide", "a", "-s", "support-triage", "-m", "./none"], "not a folder"),
        (["decide", "a", "-s", "support-triage", "--precision", "int2"], "int8"),
        (["decide", "a", "-s", "support-triage", "--threads", "many"], "--threads"),
        (["decide", "x y " * 3000, "-s", "support-triage"], "--truncate"),
        (["generate", "a", "--regex", "("], "regex"),
        (["generate", "a", "--json-schema", "none.json"], "none.json"),
        (["generate", "a", "--regex", "a{99}", "--max-tokens", "3"], "incomplete"),
        (["nonsense"], "nonsense"),
    ],
)
def test_an_error_is_one_line_and_status_2(run, arguments, message):
    _, err = run(*arguments, status=2)
    assert message in err and err.count("\n") == 1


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


def test_compare(run):
    arguments = "compare", TEXT, "-s", "support-triage", "--max-tokens", "150"
    out, _ = run(*arguments)
    assert re.search(r"^free .* no +no", out, re.MULTILINE)
    assert re.search(r"^decide +[\d,]+ +1 .* yes +yes", out, re.MULTILINE)
    assert json.loads(run(*arguments, "--json")[0].split("\n")[-2])["type"] == "comparison"


def test_the_real_command_works_without_torch_in_an_ascii_locale(tiny_folder):
    hide_torch = "import sys; sys.modules.update(torch=None, transformers=None); import sayso.__main__"
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    command = [
        sys.executable,
        "-c",
        hide_torch,
        "decide",
        TEXT,
        "-s",
        "support-triage",
        "-m",
        str(tiny_folder),
    ]
    done = subprocess.run(command, capture_output=True, env=environment)
    assert done.returncode == 0 and "█" in done.stdout.decode()
    done = subprocess.run([*command, "--runtime", "torch"], capture_output=True, env=environment)
    assert done.returncode == 2 and re.search(rb"pip install .*\[torch\]", done.stderr)
