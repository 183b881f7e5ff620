import pytest

from sayso import Choice, Option, Score, Tags, YesNo
from sayso.learn.label_cells import LabelCells
from sayso.learn.labels import CellText, LabelReader, label_values
from sayso.tables.cells import cell_text

AWKWARD = ["a", "b", "a, b", "none", "why?", "Yes", "yes", 7]


@pytest.mark.parametrize(
    ("question", "values"),
    [
        (YesNo("?"), [True, False]),
        (Score("?", [1, 2, 3]), [0, 2]),
        (Choice("?", [*AWKWARD, None, Option(8, label="eight")]), [*AWKWARD, None, 8]),
        (Tags("?", AWKWARD), [[], ["a", "b"], ["a, b"], ["none"], ["why?", "yes"], AWKWARD]),
    ],
)
def test_a_cell_is_read_back_as_its_value_and_carried_unchanged(question, values):
    cells = LabelCells("f", question)
    for value in values:
        cell = cells.cell(value)
        read = label_values("f", question, CellText(cell_text(cell)), LabelReader(question))
        tags = question.names("f") if isinstance(question, Tags) else None
        assert read == ({own: option in value for option, own in tags.items()} if tags else {"f": value})
        assert cells.carried(cell) == cell
