import json
import os
import re
import subprocess
import sys

import pytest

TEXT = "Café charged me twice.\nFix it."


@pytest.fixture(autouse=True)
def tiny_default(tiny_folder, monkeypatch):
    monkeypatch.setenv("SAYSO_MODEL", str(tiny_folder))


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
    assert list(expected) == ["values", "answers", "unfamiliar", "timing", "usage"]
    assert answers(stdin=TEXT.encode() + b"\n")["answers"] == expected["answers"]
    assert answers("-", stdin=TEXT.encode())["answers"] == expected["answers"]
    for encoding in ("utf-8-sig", "utf-16", "cp1252"):
        (tmp_path / "t.txt").write_bytes(TEXT.replace("\n", "\r\n").encode(encoding))
        assert answers("--file", "t.txt")["answers"] == expected["answers"]


def test_a_file_in_another_encoding_is_read_once_that_is_named(run, tmp_path):
    text, asked = "Привет, верните мне деньги за заказ", ["-s", "support-triage", "--json"]
    (tmp_path / "t.txt").write_bytes(text.encode("cp1251"))
    found = json.loads(run("decide", "--file", "t.txt", "--encoding", "cp1251", *asked)[0])
    assert found["answers"] == json.loads(run("decide", text, *asked)[0])["answers"]


def test_a_cut_is_reported(run):
    out, err = run("decide", "x y " * 3000, "-s", "support-triage", "--json", "--truncate")
    assert f"{json.loads(out)['usage']['tokens_cut']:,} tokens were cut" in err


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
        (["decide", "7 " * 110_000, "-s", "support-triage"], "--truncate"),
        (["nonsense"], "nonsense"),
    ],
)
def test_an_error_is_one_line_and_status_2(run, arguments, message):
    _, err = run(*arguments, status=2)
    assert message in err and err.count("\n") == 1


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
