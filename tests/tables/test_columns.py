import pytest

from sayso.tables import TableError, find_column, match_column, open_table, state_columns
from tests.tables.files import copied, saved, workbook

TICKETS = "ID,Name, Message Text ,Team\n1,Ann Lee,Where is my parcel,shipping\n2,Bo Chen,,billing\n"


def states(path, *names):
    table = open_table(path)
    return [state_columns(table, names).state(row) for row in table.rows()]


def test_lookup(tmp_path):
    table = open_table(saved(tmp_path, TICKETS))
    assert find_column(table, "message  TEXT ") == find_column(table, "3") == 2
    assert match_column(table, "3") is None
    with pytest.raises(TableError, match=r"Did you mean 'Message Text'\?"):
        find_column(table, "mesage_text")


def test_names_that_differ_only_in_case(tmp_path):
    table = open_table(saved(tmp_path, "Text,text\na,b\n"))
    assert find_column(table, "text") == 1
    with pytest.raises(TableError, match="could be any of"):
        find_column(table, "TEXT")


def test_one_column_is_text_and_several_are_an_object(tmp_path):
    path = saved(tmp_path, TICKETS)
    assert states(path) == states(path, "message text") == ["Where is my parcel", None]
    assert states(path, "id", "3")[1] == {"id": "2", "Message Text": ""}
    with pytest.raises(TableError, match="twice"):
        states(path, "id", "ID")


def test_the_way_of_saving_does_not_change_a_state(tmp_path):
    one = saved(tmp_path, 'N,TEXT\n1.50," cafe\u0301\xa0au\r\nlait "\n')
    other = saved(tmp_path, '{"n": 1.50, "text": "café au\\nlait"}', "t.jsonl")
    assert states(one, "n", "text") == states(other, "n", "text") == [{"n": "1.50", "text": "café au\nlait"}]


def test_a_guard_against_formulas_is_no_part_of_a_state(tmp_path):
    texts = ["@ann hi", " =1+1 is late", "-5 refund", "'tis late"]
    assert states(copied(texts, tmp_path / "o.csv")) == states(texts) == [text.strip() for text in texts]


def test_json_states(tmp_path):
    path = saved(tmp_path, '{"s": {"a": [1, true]}}\n{"s": 0}\n{"s": "\\ud83d"}\n{"s": NaN}', "t.jsonl")
    assert states(path, "s") == [{"a": [1, True]}, "0", "\ufffd", None]


def test_the_only_plausible_column(tmp_path):
    assert states(saved(tmp_path, "id,text,team\n1,荷物はどこですか,ship\n")) == ["荷物はどこですか"]
    table = open_table(saved(tmp_path, "id,subject,details\n1,My parcel is late,It has not come\n"))
    with pytest.raises(TableError, match=r"any of 'subject', 'details'\. Pass column="):
        state_columns(table)
    assert state_columns(table, exclude=[1]).names == ("details",)


SHORT = ["late again", "broken", "refund please", "wrong size"]
LONG = [f"Agent {name} wrote back to them twice" for name in ("Ann", "Bo", "Cy", "Di")]
IDS = ["TK-1001", "TK-1002", "TK-1003", "TK-1004"]
SAME = ["Acme Turbo Blender with a glass jug"] * 4
KINDS = ["good", "bad", "good", "bad"]


@pytest.mark.parametrize(
    "name",
    [
        "text",
        "Message",
        "body",
        "review_text",
        "reviewText",
        "Customer Comments",
        "Nachrichtentext",
        "Texte du message",
        "Descrição",
        "Treść",
        "ticket.description",
        "Review (English)",
    ],
)
def test_a_column_named_like_a_text_wins_and_is_reported(name):
    chosen = state_columns(open_table({"note": LONG, "message_id": IDS, "context": LONG, name: SHORT}))
    assert chosen.names == (name,)
    assert chosen.notes == (f"Reading the text from the column {name!r}.",)


@pytest.mark.parametrize(
    ("columns", "chosen"),
    [
        ({"product": SAME, "review": SHORT}, "review"),
        ({"product": SAME, "said": SHORT, "ref": IDS}, "said"),
        ({"description": SAME, "said": LONG}, "said"),
        ({"message": IDS, "said": LONG}, "said"),
        ({"key": LONG, "status": KINDS}, "key"),
        ({"comment": [""] * 4, "said": LONG}, "said"),
        ({"comment": LONG, "text": SHORT}, "text"),
        ({"review_title": LONG, "review_text": SHORT, "content_type": KINDS}, "review_text"),
        ({"id": IDS, "text": SAME}, "text"),
        ({"text": ["a", "🙂", "b", "?"], "said": LONG}, "text"),
        ({"id": [], "body": []}, "body"),
    ],
)
def test_constants_ids_and_empty_columns_lose(columns, chosen):
    assert state_columns(open_table(columns)).names == (chosen,)


@pytest.mark.parametrize(
    "columns",
    [
        {"message": SHORT, "comment": LONG},
        {"review": KINDS, "said": LONG},
        {"comment": ["call them", "", "", ""], "said": LONG},
        {"product": [SAME[0], "Acme Toaster for two slices"] * 2, "said": SHORT},
        {"name": ["Ann Lee", "Bo Chen", "Cy Roy", "Di Fox"], "mood": KINDS},
        {"ref": IDS, "product": SAME},
        {"description": IDS, "category": KINDS},
        {"post": ["Manager", "Clerk", "Cook", "Driver"], "remarks": LONG},
        {"place": ["The Old Mill Inn", "Joes Bar and Grill"], "said": ["Great", "Dirty rooms"]},
    ],
)
def test_a_doubtful_guess_is_an_error(columns):
    with pytest.raises(TableError, match="column=") as caught:
        state_columns(open_table(columns))
    assert "--column" in caught.value.message("command")


def test_what_is_left_beside_the_labels_must_still_be_a_text():
    with pytest.raises(TableError, match="column="):
        state_columns(open_table({"ref": IDS, "team": KINDS}), exclude=[1])
    assert state_columns(open_table(IDS)).notes == ()


def test_a_hidden_column_is_the_text_only_if_it_is_named(tmp_path):
    rows = [["text", "said"], *map(list, zip(LONG, SHORT, strict=True))]
    table = open_table(workbook(tmp_path, {"a": rows}, hidden_columns=[0]))
    assert state_columns(table).names == ("said",)
    assert state_columns(table, ["text"]).positions == (0,)


@pytest.mark.parametrize(
    ("column", "field"),
    [
        *(
            (name, "wants_refund")
            for name in ("Wants refund", "WANTS-REFUND", "wantsRefund", "Wants refund?")
        ),
        ("Customer name", "customer.name"),
        ("address_line_1", "address.line1"),
        ("q1_2", "Q1.2"),
    ],
)
def test_a_field_finds_its_column_however_its_words_are_joined(column, field):
    assert match_column(open_table({"q12": [1], "wants": [1], column: [1]}), field) == 2


def test_the_closest_spelling_wins_and_a_tie_is_an_error():
    table = open_table({"Wants refund": [1], "wants-refund": [1], "C#": [1]})
    assert (match_column(table, "wants refund"), match_column(table, "C++")) == (0, None)
    with pytest.raises(TableError, match="could be any of"):
        match_column(table, "wants_refund")
