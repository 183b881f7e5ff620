"""What every reader gives and every writer takes."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, Self

from sayso.errors import SaysoError
from sayso.messages import Wording, joined
from sayso.storage import WriteError

Format = Literal["csv", "tsv", "jsonl", "json", "parquet", "xlsx"]
Kind = Literal["text", "integer", "number", "boolean"]

Record = tuple[int, Sequence[Any]]  # a line or row number, and its cells

ERROR_COLUMN = "sayso_error"  # where `label` says why a row has no answer
DRAWN_COLUMN = "sayso_drawn"  # where `sample` says how it came by a row: one of the next two
RANDOM, CHOSEN = "random", "chosen"
KEY_COLUMN = "sayso_key"  # where `sample` has a digest of the text that it drew, which a labeller may edit
TAGS_COLUMN = "sayso_tags"  # where `sample` says which options each column of a `Tags` offered
LOOK_COLUMN = "sayso_look"  # where `teach` says what part a row had in the test of each promise
VERSION_COLUMN = "sayso_version"  # where `teach` says how old a copy of its table is
# Never a text or a label.
OWN_COLUMNS = ERROR_COLUMN, DRAWN_COLUMN, KEY_COLUMN, TAGS_COLUMN, LOOK_COLUMN, VERSION_COLUMN
GUIDE_SHEET, GUIDE_COLUMNS = "Questions", ("Column", "Question", "Option", "Meaning")  # for whoever labels

FORMATS: dict[str, Format] = {
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".xlsx": "xlsx",
}


class TableError(SaysoError):
    """A table is broken or ambiguous, or cannot be written as asked."""


def with_option(template: str, *names: str) -> Wording:
    """`template` with a setting for each `{}`. Each is named as its keyword, such as `sheet=` or `header=False`."""
    flags = [
        ("--no-" if "False" in name else "--") + name.partition("=")[0].replace("_", "-") for name in names
    ]
    return Wording(template.format(*names), template.format(*flags))


def assumed(note: str, name: str) -> Wording:
    """A note on what was assumed, which ends with the setting that overrules it."""
    return joined(note, with_option(" If wrong, pass {}.", name))


@contextmanager
def table_errors() -> Iterator[None]:
    """Raises a failure to write as a `TableError`. It also serves as a decorator."""
    try:
        yield
    except WriteError as error:
        raise TableError(error.cause, error.fix) from None


@dataclass(frozen=True)
class ReadOptions:
    """How to read a table. Whatever is left as None is worked out from the file."""

    sheet: str | None = None  # a name, or a position counted from 1
    header: bool = True
    header_row: int | None = None  # the line or row of the column names, counted from 1
    delimiter: str | None = None  # one character, or "tab"
    encoding: str | None = None
    quotes: bool | None = None  # False: a double quote is an ordinary character

    def __post_init__(self) -> None:
        if self.delimiter in ("tab", "\\t"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise TableError(f"{self.delimiter!r} cannot be a delimiter.", "Give one character, or 'tab'.")
        if self.header_row is not None and self.header_row < 1:
            raise TableError(
                f"There is no row {self.header_row} to hold the column names.", "Count rows from 1."
            )
        if self.header_row is not None and not self.header:
            raise TableError(
                with_option("{} and {} contradict each other.", "header_row=", "header=False"),
                "Give one of them.",
            )
        if self.encoding is not None:
            try:
                "a".encode(self.encoding)
            except (LookupError, ValueError):
                raise TableError(
                    f"{self.encoding!r} is not an encoding.", "Give one such as utf-8, cp1252 or shift_jis."
                ) from None


class JsonOrigin(NamedTuple):
    """An object as its file spells it."""

    text: str
    keys: tuple[str, ...]


class ArrowOrigin(NamedTuple):
    """A row of a record batch."""

    batch: Any
    position: int


@dataclass(frozen=True, slots=True)
class Row:
    """One cell per column, and the line or row at which the user would find them."""

    number: int
    cells: tuple[Any, ...]
    # Lets a writer of the same format copy the row, since Python's values do not hold all of its detail.
    origin: JsonOrigin | ArrowOrigin | None = field(default=None, compare=False, repr=False)
    hidden: bool = False  # in its workbook
    error: str | None = None  # why its document has no text


Rows = Iterable[tuple[Row, Sequence[Any]]]  # each row, with its values for the added columns


@dataclass(frozen=True)
class CsvStyle:
    """What a CSV output takes over from a CSV input, besides its delimiter, to open as the input did."""

    marked: bool = False  # it has a byte-order mark, or needs one once it is UTF-8
    sep_line: bool = False
    line_end: str = "\n"
    decimal_comma: bool = False


@dataclass(frozen=True)
class Table:
    """A table that has been checked. It holds no open file: each call of `rows()` starts from the top."""

    name: str  # for messages
    columns: tuple[str, ...]  # distinct and never blank
    rows: Callable[[], Iterator[Row]]
    count: int | None  # None only for a live stream, whose rows can be read just once
    notes: tuple[str, ...] = ()  # what was skipped or assumed; show these to the user
    unit: Literal["line", "row"] = "row"
    path: Path | None = None
    headings: tuple[str, ...] = ()  # the column names as the file spells them
    delimiter: str | None = None  # only a CSV or TSV file has one
    arrow_schema: Any = None
    style: CsvStyle = CsvStyle()
    hidden: frozenset[int] = frozenset()  # the positions of the columns that its workbook hides
    # The rows that look like units or a total, by number, each with the one of `notes` that says so.
    asides: Mapping[int, str] = field(default_factory=dict, compare=False)
    files: tuple[Path, ...] = ()  # what it is read from besides `path`: a folder's files, or standard input
    of_documents: bool = False  # each row is a file, with its name in `file` and its text in `text`

    @property
    def inputs(self) -> tuple[Path, ...]:
        """What an output made from this table must not replace, or be more open than."""
        return (self.path, *self.files) if self.path else self.files

    def select(self, positions: Sequence[int]) -> Self:
        """The table of these columns alone. Its rows have no origin, which would hold the other cells too."""

        def chosen(values: Sequence[Any]) -> tuple[Any, ...]:
            return tuple(values[position] for position in positions)

        return replace(
            self,
            columns=chosen(self.columns),
            headings=chosen(self.headings or self.columns),
            rows=lambda: (Row(row.number, chosen(row.cells), hidden=row.hidden) for row in self.rows()),
            hidden=frozenset(i for i, position in enumerate(positions) if position in self.hidden),
            arrow_schema=None,
        )

    def noting(self, *notes: str) -> Self:
        return replace(self, notes=(*notes, *self.notes))

    def where(self, row: Row) -> str:
        """The row's place, to begin a message with."""
        return f"{self.name}, {self.unit} {row.number}"


@dataclass(frozen=True)
class Column:
    """A column to add after a table's own. A workbook has its `options` as a drop-down, and shows its question."""

    name: str
    kind: Kind = "text"
    options: Sequence[Any] = ()
    question: str | None = None
    meanings: Sequence[str | None] = ()  # of the options
    several: bool = False  # whether a cell may list several options
