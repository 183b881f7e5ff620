import json
import subprocess
import sys
from pathlib import Path

import pytest

from sayso.schema import PRESETS, Choice, Schema, YesNo, read_schema, to_json, to_yaml
from tests.schema.refusals import refusal, values

SCHEMA = Schema({"équipe": Choice("Qui?", {"在线": "🙂", "b": None}), "refund": YesNo("Refund?")})
CHOICE = "team:\n  type: choice\n  options: "


@pytest.fixture
def saved(tmp_path):
    def save(content, name="schema.yaml"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_files_as_editors_save_them(saved, encoding, newline):
    as_json = json.dumps(to_json(SCHEMA), indent="\t", ensure_ascii=False)
    for text, names in ((as_json, ["s.json", "s.JSON", "s.txt"]), (to_yaml(SCHEMA), ["s.yml", "s"])):
        for name in names:
            path = saved(text.replace("\n", newline).encode(encoding), name)
            assert read_schema(path) == read_schema(str(path)) == SCHEMA


def test_windows_1252_is_read_and_other_encodings_are_refused(saved):
    assert values(read_schema(saved(f"{CHOICE}[café]".encode("cp1252")))["team"]) == "['café']"
    assert "UTF-8" in refusal(saved(f"{CHOICE}[請求について, 配送について]".encode("shift_jis")))


def test_yaml_may_have_tabs_within_a_line(saved):
    assert (
        values(read_schema(saved("team:\n  type:\tchoice\t# a note\n  options: [a]\t\n"))["team"]) == "['a']"
    )


def test_yaml_keeps_options_as_written(saved):
    words = [
        "yes",
        "No",
        "on",
        "OFF",
        "007",
        "0x1F",
        "1_000",
        "+1",
        "12:30",
        "2024-01-31",
        ".inf",
        "None",
        "=",
    ]
    assert values(read_schema(saved(f"{CHOICE}[{', '.join(words)}]"))["team"]) == repr(words)
    typed = read_schema(saved(f"{CHOICE}[true, 'true', 2, '2', !!str 3, -2.5, null, '1.10']"))
    assert values(typed["team"]) == "[True, 'true', 2, '2', '3', -2.5, None, '1.10']"


def test_yaml_may_reach_the_limit_on_options(saved):
    assert len(read_schema(saved(f"{CHOICE}{list(range(10_000))}"))["team"].options) == 10_000


def test_yaml_aliases_and_merges(saved):
    text = "a: &base {type: choice, instructions: A, options: &o [x, y]}\nb: {<<: *base, instructions: B}\n"
    schema = read_schema(saved(text + "c: {type: choice, options: *o}\n---\n"))
    assert schema == Schema(
        {name: Choice(ask, ["x", "y"]) for name, ask in (("a", "A"), ("b", "B"), ("c", ""))}
    )


LAUGHS = "l0: &l0 [x, x]\n" + "".join(f"l{i}: &l{i} [{f'*l{i - 1}, ' * 9}]\n" for i in range(1, 20))
CHAIN = "l0: &l0 [x]\n" + "".join(f"l{i}: &l{i} [*l{i - 1}]\n" for i in range(1, 40))


@pytest.mark.parametrize(
    ("name", "content", "line", "cause"),
    [
        ("s.yaml", CHOICE + "[1e3]", 3, "'1e3' under 'team'"),
        ("s.yaml", CHOICE + "[1.10]", 3, "or write 1.1"),
        ("s.yaml", CHOICE + "\n    a: x\n    a: y", 5, "'a' appears twice under 'team'"),
        ("s.yaml", CHOICE + "\n    - a\n    -\n    - b", 5, "empty"),
        ("s.yaml", CHOICE + "[a]\nteam: {}", 4, "'team' appears twice"),
        ("s.yaml", CHOICE + "[a]\n\nother:\n  type: choice", 5, "Field 'other'"),
        ("s.yaml", "404: {type: noul, instructions: x}", 1, "in quotes"),
        ("s.yaml", CHOICE + "!!python/name:os.getcwd ''", 3, "tag"),
        ("s.yaml", CHOICE + "*missing", 3, "no anchor"),
        ("s.yaml", CHOICE + "{[a]: b}", 3, "list or a mapping"),
        ("s.yaml", CHOICE + "{<<: a}", 3, "merges mappings"),
        ("s.yaml", CHOICE + "[a]\n---\nb: 1", 5, "several YAML documents"),
        ("s.yaml", "team:\n\ttype: choice", 2, "not valid YAML"),
        ("s.yaml", CHOICE + "[a\x07]", 3, "control character"),
        ("s.yaml", "a: &a [*a]", 1, "contains itself"),
        ("s.yaml", "a: " + "[" * 100_000, 1, "32 levels"),
        ("s.yaml", LAUGHS, 7, "repeat more than"),
        ("s.yaml", f"a: &a {'x' * 100_000}\nb: [{'*a, ' * 1_000}]", 2, "repeat more than"),
        ("s.yaml", CHOICE + "\n" + "".join(f"    - o{i}\n" for i in range(20_000)), 10_004, "under 'team'"),
        ("s.json", "```json\n{}\n```", 1, "code fence"),
        ("s.yaml", CHAIN, 32, "32 levels"),
        ("s.json", '{"a": {"type": "noul"},\n"\\u0061": {}}', 2, "'a' appears twice"),
        ("s.json", '{"a": {"criteria": {"x": "\\"x\\": [",\n"x": 1}}}', 2, "twice under 'a'"),
        ("s.json", '{"questions": {\n"a": {"type": "choice"}}}', 2, "Field 'a'"),
        ("s.json", '{"properties": {\n\n"a": {"enum": [NaN]}}}', 3, "not a JSON number"),
        ("s.json", '{\n"a": 1 2}', 2, "not valid JSON"),
        ("s.json", "[" * 100_000, 1, "32 levels"),
        ("s.json", "[" * 33 + "]" * 33, 1, "32 levels"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_fault_gives_the_file_and_line(saved, name, content, line, cause):
    path = saved(content, name)
    message = refusal(path)
    assert message.startswith(f"{path}, line {line}: ")
    assert cause in message


def test_files_that_hold_no_schema(saved, tmp_path):
    assert "empty" in refusal(saved("# nothing yet\n"))
    assert "empty" in refusal(saved("", "s.json"))
    assert "not a schema" in refusal(saved("support-triage"))
    assert "digits" in refusal(saved("[" + "1" * 5_000 + "]", "s.json"))
    assert "directory" in refusal(tmp_path)
    with saved("", "big.json").open("wb") as file:
        file.truncate(33 << 20)
    assert "32 MB" in refusal(tmp_path / "big.json")


def test_a_near_miss_is_suggested(saved, tmp_path):
    saved("", "triage.yaml")
    assert "Did you mean 'support-triage'?" in refusal("support_triage")
    assert "triage.yaml'?" in refusal(tmp_path / "triage.yml")
    (tmp_path / "triage").mkdir()  # as a fit's folder would be named
    assert "triage.yaml'?" in refusal(tmp_path / "triage")
    for name in ("no/such/file.json", "a\0b", "~nobody-here/x", "two\nlines"):
        assert "fraud-review" in refusal(name)
    assert "too long" in refusal("x" * 5_000)


@pytest.mark.parametrize(
    ("text", "fix"),
    [
        ('{"a": "bool"\n"b": "bool"}', "comma is missing"),
        ('{"a": ["x", "y"}', "never closed"),
        ('{"a": "bool"', "never closed"),
        ('{"a" "bool"}', "colon is missing"),
        ('{"a": "bool"}}', "Remove one"),
        ('{"a": "bool}', "Close the quote"),
        ('{"a": "C:\\x"}', "backslash"),
        ('{"a": "bool",}', "trailing commas"),
        ('{"a": "bool" // why\n}', "comments"),
    ],
)
def test_faulty_json_gets_the_fix_for_its_fault(text, fix):
    assert fix in refusal(text)


def test_text_may_be_json_or_yaml():
    assert read_schema(to_yaml(SCHEMA).replace("\n", "\r\n")) == SCHEMA
    assert "line 2: Field 'b'" in refusal("a: bool\nb: {type: choice}", files=False)
    assert read_schema(json.dumps(to_json(SCHEMA)), files=False) == SCHEMA
    assert "line 1: not valid JSON" in refusal("{'a': 1}")


def test_without_files_a_path_reveals_nothing(saved):
    path = saved(to_yaml(SCHEMA))
    sources = (path, str(path), str(path.with_suffix(".yml")))
    while_there = [refusal(source, files=False) for source in sources]
    path.unlink()
    assert while_there == [refusal(source, files=False) for source in sources]


def test_every_preset_loads():
    folder = Path(sys.modules["sayso.schema"].__file__).with_name("presets")
    assert set(PRESETS) == {path.stem for path in folder.iterdir()}
    for name in PRESETS:
        assert all(
            question.instructions.endswith("?") for question in read_schema(name, files=False).values()
        )
    (category,) = read_schema("categories-255").values()
    assert len({option.value.lower() for option in category.options}) == 255


def test_a_preset_needs_neither_pydantic_nor_yaml():
    check = (
        "import sys, sayso.schema; sayso.schema.read_schema('support-triage');"
        "assert not {'pydantic', 'yaml'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", check], check=True)
