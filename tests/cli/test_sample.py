"""The loop: sample, label, fit, and sample again."""

import csv
import json
from pathlib import Path

import openpyxl
import pytest

import sayso
from sayso import Choice, Tags, YesNo
from sayso.extract.form import read_either
from sayso.learn.example_reader import read_examples
from sayso.learn.fitting import plan_fit
from sayso.schema import read_schema, to_yaml
from sayso.tables import open_table
from tests.label.labels import read_back, text_file
from tests.learn.tickets import tickets
from tests.tables.files import cells

GOLD = {row["state"]: row["gold"] for row in tickets(60)}
SCHEMA = {
    "team": Choice("Which team?", {"billing": "=charges", "shipping": None, "technical": None}),
    "urgent": YesNo("Is it urgent?", yes="cannot wait"),
}
TOPICS = {"topics": Tags("Which topics?", ["price", "staff", "food, hot"])}


def save(schema):
    Path("s.yaml").write_text(to_yaml(read_schema(schema)))


def write(path, rows):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def fill(path):
    rows = [row | {name: GOLD[row["text"]][name] for name in SCHEMA} for row in read_back(Path(path))]
    write(path, [rows[0], *(row.values() for row in rows)])


def column(path, name):
    header, *rows = cells(path)
    return [row[header.index(name)] or None for row in rows]


@pytest.fixture(autouse=True)
def files(run, tiny_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("SAYSO_MODEL", str(tiny_folder))
    save(SCHEMA)
    text_file(tmp_path / "in.csv", list(GOLD))


@pytest.fixture
def fitted(run):
    run("sample in.csv -s s.yaml -n 15 --seed 1 -o todo.csv")
    fill("todo.csv")
    run("fit todo.csv -s s.yaml -o fit")


@pytest.mark.parametrize("form", ["xlsx", "jsonl", "parquet", "csv"])
def test_it_extends_its_output_and_repeats_no_text(run, tmp_path, form):
    text_file(tmp_path / "in.csv", ["=1+1", " ", *GOLD])
    run(f"sample in.csv -s s.yaml -n 20 --seed 1 -o todo.{form}")
    first = cells(f"todo.{form}")
    text_file(tmp_path / "in.csv", ["=1+1", " ", *GOLD, *map(str.upper, GOLD)])
    run(f"sample in.csv -s s.yaml -n 20 --seed 1 -o todo.{form}")
    assert cells(f"todo.{form}")[:21] == first and len(cells(f"todo.{form}")) == 41
    assert "every other row with text" in run(f"sample in.csv -s s.yaml -o todo.{form}")[1]
    assert sorted(map(str.lower, column(f"todo.{form}", "text"))) == sorted(map(str.lower, ["=1+1", *GOLD]))
    assert all(len(number) == 5 for number in column(f"todo.{form}", "id"))


def test_a_kept_column_is_kept_again_and_a_namesake_is_not(run):
    write("in.csv", [("ticket", "notes", "text"), *((i, "secret", text) for i, text in enumerate(GOLD))])
    write("todo.csv", [("Ticket", "text", "Team", "notes"), (0, next(iter(GOLD)), " Billing", "mine")])
    run("sample in.csv -s s.yaml -n 3 -o todo.csv")
    assert all(list(GOLD)[int(row["Ticket"])] == row["text"] for row in read_back(Path("todo.csv")))
    assert column("todo.csv", "notes") == ["mine", None, None, None]
    assert column("todo.csv", "team") == ["billing", None, None, None]


def test_labels_are_carried_over_to_a_changed_schema(run):
    old = [("a", "billing", "Y", "calm"), ("b", "tech", "false", "sad"), ("c", "legal", "", "calm")]
    write("old.csv", [("text", "team", "rush", "mood"), *old])
    save(SCHEMA | {"spam": YesNo("Spam?")})
    _, err = run("sample in.csv -s s.yaml -n 1 --extend old.csv --rename rush=urgent -o new.xlsx")
    assert "moved 2 labels that the schema lacks ('tech', 'legal')" in err and "no labels for 'spam'" in err
    run("sample in.csv -s s.yaml -n 0 --rename tech=technical -o new.xlsx")
    assert [row[:-1] for row in cells("new.xlsx")[:4]] == [
        ("text", "mood", "team_was", "id", "team", "urgent", "spam"),
        ("a", "calm", None, None, "billing", "yes", None),
        ("b", "sad", None, None, "technical", "no", None),
        ("c", "calm", "legal", None, None, None, None),
    ]
    assert len(read_examples("new.xlsx", read_schema("s.yaml")).rows) == 2


def test_earlier_rows_do_not_deny_a_new_tag(run):
    save(TOPICS)
    write(
        "old.csv", [("text", "topics"), ("a", "Staff; price"), ("b", "None"), ("c", "food, hot"), ("d", "")]
    )
    run("sample in.csv -s s.yaml -n 0 --extend old.csv -o todo.xlsx")
    assert column("todo.xlsx", "topics") == ["price, staff", "none", "food, hot", None]
    save({"topics": Tags("Which topics?", ["cost", "food, hot", "noise"])})
    assert "moved 1 label" in run("sample in.csv -s s.yaml -n 0 --rename price=cost -o todo.xlsx")[1]
    run("sample in.csv -s s.yaml -n 0 --rename price=cost --rename staff= -o todo.xlsx")
    assert column("todo.xlsx", "topics") == ["cost, noise?", "none, noise?", "food, hot, noise?", None]
    first = read_examples("todo.xlsx", read_schema("s.yaml")).rows[0]
    assert first.gold == {'topics["cost"]': True, 'topics["food, hot"]': False}


def label(path, **columns):
    rows = [
        row | {name: own[i] for name, own in columns.items()} for i, row in enumerate(read_back(Path(path)))
    ]
    write(path, [rows[0], *(row.values() for row in rows)])


@pytest.mark.parametrize("more", [{}, {"name": {"type": "text"}}])
def test_a_csv_remembers_the_tags_that_it_offered(run, more):
    def schema(*options):
        fields = {"topics": {"type": "tags", "instructions": "Which topics?", "options": options}} | more
        Path("s.yaml").write_text(json.dumps(fields))
        return read_either("s.yaml")

    def learnt(asked):
        examples = read_examples("todo.csv", asked)
        return [list(row.gold.values()) for row in plan_fit(examples, None, None)[0].rows], str(
            examples.notes
        )

    schema("price", "rare")
    run("sample in.csv -s s.yaml -n 2 -o todo.csv")
    label("todo.csv", topics=["price", "none"])
    grown, known = schema("price", "rare", "noise, loud"), [[True, False], [False, False]]
    golds, notes = learnt(grown)
    assert golds == known and "gained 'noise, loud'" in notes
    run("sample in.csv -s s.yaml -n 0 -o todo.csv")
    assert column("todo.csv", "topics") == ["price, noise, loud?", "none, noise, loud?"]
    assert learnt(grown)[0] == known
    found = json.loads(run("eval todo.csv -s s.yaml --json")[0])["fields"]["topics"]
    assert [part["rows"] for part in found["parts"].values()] == [2, 2, 0]

    label("todo.csv", topics=["staff", "none"])  # by someone who knew of it
    golds, notes = learnt(schema("staff"))
    assert golds == [[True], [False]] and "count as no" in notes


def test_a_tag_that_a_file_of_ones_own_never_names_may_be_new(run):
    save(TOPICS)
    write("todo.csv", [("text", "topics"), ("a", "price"), ("b", "food, hot")])
    assert "may have gained 'staff'" in run("sample in.csv -s s.yaml -n 0 -o todo.csv")[1]
    assert column("todo.csv", "topics") == ["price, staff?", "food, hot, staff?"]
    label("todo.csv", topics=["price", "none"])
    run("sample in.csv -s s.yaml -n 0 -o todo.csv")
    assert column("todo.csv", "topics") == ["price", "none"]


def test_an_edited_text_is_not_drawn_again(run):
    run("sample in.csv -s s.yaml -n 3 -o todo.csv")
    drawn = column("todo.csv", "text")
    label("todo.csv", text=["(name removed)", drawn[1] + "!", ""])
    run("sample in.csv -s s.yaml -n 3 -o todo.csv")
    run("sample in.csv -s s.yaml -o todo.csv")
    assert sorted(column("todo.csv", "text")[3:]) == sorted(GOLD.keys() - drawn)


def test_a_null_that_is_a_label_is_carried_over(run):
    fields = {"name": {"type": "text", "optional": True}, "city": {"type": "text"}}
    Path("s.yaml").write_text(json.dumps(fields))
    Path("old.jsonl").write_text(json.dumps({"state": "a", "gold": {"name": None, "city": None}}))
    run("sample in.csv -s s.yaml -n 0 --extend old.jsonl -o new.csv")
    assert read_examples("new.csv", read_either("s.yaml"), ["state"]).rows[0].gold == {"name": None}


def test_rows_with_gold_objects_are_extended_too(run):
    Path("old.jsonl").write_text("\n".join(map(json.dumps, tickets(3))))
    run("sample in.csv -s s.yaml -n 60 --extend old.jsonl -o new.csv")
    assert column("new.csv", "team")[:4] == [*(row["gold"]["team"] for row in tickets(3)), None]
    assert sorted(column("new.csv", "state")) == sorted(GOLD)


def test_the_workbook_shows_the_questions(run):
    save(SCHEMA | TOPICS)
    run("sample in.csv -s s.yaml -n 2 -o todo.xlsx")
    book = openpyxl.load_workbook("todo.xlsx")
    shown = list(book["Questions"].values)
    assert {("team", "Which team?", None, None), (None, None, "yes", "cannot wait")} <= set(shown)
    assert (book["Questions"]["D3"].value, book["Questions"]["D3"].data_type) == ("=charges", "s")
    team, _, topics = book["Rows"].data_validations.dataValidation
    assert (team.prompt, team.showErrorMessage, topics.showErrorMessage) == ("Which team?", True, False)
    assert not open_table("todo.xlsx").notes


@pytest.mark.parametrize("extra", ["other sheets", "other sheets, which", "comments", "coloured cells"])
def test_a_workbook_is_not_rewritten_if_that_would_lose_something(run, extra):
    run("sample in.csv -s s.yaml -n 2 -o todo.xlsx")
    book = openpyxl.load_workbook("todo.xlsx")
    if extra == "other sheets":
        book.create_sheet("Mine").append(["remember"])
    elif extra == "other sheets, which":  # one of their own, named as one of ours is
        del book["Options"]
        book.create_sheet("Options").append(["remember"])
    elif extra == "comments":
        book["Rows"]["B2"].comment = openpyxl.comments.Comment("unsure", "me")
    else:
        book["Rows"]["B2"].fill = openpyxl.styles.PatternFill("solid", fgColor="FFFF00")
    book.save("todo.xlsx")
    before = Path("todo.xlsx").read_bytes()
    assert extra in run("sample in.csv -s s.yaml -n 2 -o todo.xlsx", status=2)[1]
    run("sample in.csv -s s.yaml -n 2 --extend todo.xlsx -o next.xlsx")
    assert Path("todo.xlsx").read_bytes() == before and len(cells("next.xlsx")) == 5


def test_a_fit_chooses_rows_and_only_the_random_ones_count(run, fitted):
    run("sample in.csv -m fit -n 20 --seed 2 -o todo.csv")
    marks = column("todo.csv", "sayso_drawn")
    assert marks[:15] == ["random"] * 15 and marks[15:25].count("random") == marks[25:].count("random") == 1
    assert len(set(column("todo.csv", "text"))) == 35
    fill("todo.csv")
    run("fit todo.csv -m fit -o second")
    assert sayso.load("second").fit_summary.chosen == 18

    # In a file of its own, the draw cannot land on those.
    assert "no new row may test a promise" in run("sample in.csv -m second -n 5 -o apart.csv")[1]
    assert column("apart.csv", "sayso_drawn") == ["chosen"] * 5
    assert set(column("apart.csv", "text")).isdisjoint(column("todo.csv", "text"))
    run("sample in.csv -s s.yaml -n 60 -o todo.csv")
    assert column("todo.csv", "sayso_drawn") == ["random"] * 60


def test_the_next_fit_keeps_the_promises_of_the_last(run):
    save(TOPICS)
    write("todo.csv", [("text", "topics"), ("a", "price"), ("b", "none")])
    promises = "--max-error 0.2 --min-recall topics.price=0.8"
    run(f"fit todo.csv -s s.yaml -o fitted {promises}")
    command = run("sample in.csv -m fitted -n 4 -o todo.csv")[1].partition("then run: sayso ")[2]
    assert f"{promises} -o fitted-2" in command and column("todo.csv", "sayso_drawn").count("chosen") == 2
    run(command)


def test_a_fit_chooses_for_a_changed_schema(run, fitted):
    save({"team": Choice("Which team?", ["billing", "shipping", "technical", "legal"])} | TOPICS)
    assert "has gained 'legal'" in run("sample in.csv -m fit -s s.yaml -n 4 --random 0 -o todo.csv")[1]
    assert column("todo.csv", "sayso_drawn")[15:] == ["chosen"] * 4


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        ("-o other.csv", "has no column for a field"),
        ("-o in.csv", "is the input"),
        ("-o new.csv --rename a=b", "--extend"),
        ("-o todo.csv --rename a=b", "fits nothing"),
        ("-o todo.csv --rename a", "OLD=NEW"),
        ("-o todo.csv --random 3", "--model"),
        ("-o other.csv --extend todo.csv", "--overwrite"),
        ("-o new.csv --keep team", "--prefix"),
    ],
)
def test_a_refusal_changes_no_file(run, tmp_path, flags, said):
    write("in.csv", [("text", "team"), ("late", "x")])
    write("other.csv", [("text", "price"), ("a lamp", 3)])
    write("todo.csv", [("text", "team"), ("a", "billing")])
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert said in run(f"sample in.csv -s s.yaml {flags}", status=2)[1]
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_table_with_no_text_is_an_error(run):
    write("in.csv", [("id", "text"), (1, " ")])
    assert "no row with text" in run("sample in.csv -s s.yaml -c text -o todo.csv", status=2)[1]
