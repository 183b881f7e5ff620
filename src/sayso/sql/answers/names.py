"""Names that a model can write. It reads and writes `unit_price`, and the database gets `"Unit Price"`."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

from sayso.sql.answers.values import CAMEL_CASE
from sayso.sql.catalog import Catalog
from sayso.sql.checker import Checker
from sayso.sql.definitions import ForeignKey, Table
from sayso.sql.dialect import Dialect
from sayso.sql.lexer import Token, fold
from sayso.sql.verdict import Mode, Verdict

_SIGNS = str.maketrans({"#": " number ", "%": " percent ", "&": " and ", "'": "", "’": ""})
_ASIDE = re.compile(r"\s*[(\[]([^()\[\]]+)[)\]]\s*$")  # Weight (kg)
_ACCENT = re.compile("(?<=[a-z])[\u0300-\u036f]+")
_WRITTEN_NAMES = ("word", "double", "quoted")

Edit = tuple[int, int, str]  # what to put from one position up to another


class PlainNames:
    """Gives each name one in lower case that needs no quotes, and that nothing else in the catalog has."""

    def __init__(self, catalog: Catalog) -> None:
        self._dialect = dialect = catalog.dialect
        tables = [table for table in catalog.tables if not table.internal]
        written = {c.name: (dialect.quote(c.name), "column") for t in tables for c in t.columns}
        written |= {table.name: (catalog.quote_table(table.name), "table") for table in tables}
        names = {dialect.fold(name): name for name in written}
        short = {key: _slug(_ASIDE.sub("", name), written[name][1], dialect) for key, name in names.items()}
        uses, taken = Counter(short.values()), set(names)
        self._plain: dict[str, str] = {}
        self._real: dict[str, str] = {}
        self.wanted: dict[str, str] = {}  # by plain name: the one that it would be, were that not taken
        for key, name in names.items():
            real, kind = written[name]
            plain = stem = short[key] if uses[short[key]] == 1 else _slug(name, kind, dialect)
            if real == name and "." not in name and (name == name.lower() or plain in taken):
                plain = key
            copy = 1
            while plain != key and plain in taken:
                plain = f"{stem}_{(copy := copy + 1)}"
            taken.add(plain)
            self._plain[key] = plain
            if plain != stem:
                self.wanted[plain] = stem
            if plain != real:
                self._real[plain] = real
        for key, name in names.items():  # unquoted, PetID would not reach its column in PostgreSQL
            if (bare := fold(name)) not in taken:
                taken.add(bare)
                self._plain[bare], self._real[bare] = self._plain[key], written[name][0]
        self.tables = [self._renamed(table) for table in tables]

    def __getitem__(self, name: str) -> str:
        return self._plain.get(self._dialect.fold(name), name)

    def starting(self, start: str) -> list[str]:
        return [plain for plain in self._real if plain.startswith(start)]

    def replacements(self, text: str) -> list[Edit]:
        """Each plain name in `text`, with the database's."""
        return self._replacements(text, self._real)

    def restore(self, text: str) -> str:
        return edited(text, self.replacements(text))

    def simplify(self, text: str) -> str:
        """A model may write the database's own names too."""
        return edited(text, self._replacements(text, self._plain))

    def _replacements(self, text: str, names: dict[str, str]) -> list[Edit]:
        tokens = self._dialect.tokenize(text) if names else []
        kinds = ["", *(token.kind for token in tokens), ""]
        return [
            (token.start, token.end, _apart(names[token.name], text, token))
            for before, token, after in zip(kinds, tokens, kinds[2:], strict=False)
            if token.name in names
            and token.kind in _WRITTEN_NAMES
            # A function or a type may be spelled like a column: date(x), DATE '2024-01-31', CAST(x AS date).
            and after not in ("(", "string")
            and before != "::"
            and (before, after) != ("AS", ")")
        ]

    def _renamed(self, table: Table) -> Table:
        def each(names: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(self[name] for name in names)

        columns = []
        for column in (column for column in table.columns if not column.hidden):
            aside = _ASIDE.search(column.name)
            meaning = column.meaning or (aside[1].replace("*/", "") if aside else "")
            columns.append(replace(column, name=self[column.name], meaning=meaning))
        keys = (ForeignKey(each(k.columns), self[k.table], each(k.references)) for k in table.foreign_keys)
        return replace(
            table,
            name=self[table.name],
            path=(),
            columns=tuple(columns),
            primary_key=each(table.primary_key),
            foreign_keys=tuple(keys),
        )


def _apart(name: str, text: str, token: Token) -> str:
    """With a space where the token touches a word, as a quoted name may."""
    return (
        " " * text[token.start - 1 : token.start].isalnum()
        + name
        + " " * text[token.end : token.end + 1].isalnum()
    )


def edited(text: str, edits: Iterable[Edit]) -> str:
    for start, end, new in sorted(edits, reverse=True):
        text = text[:start] + new + text[end:]
    return text


def _slug(name: str, kind: str, dialect: Dialect) -> str:
    spaced = CAMEL_CASE.sub(" ", name).translate(_SIGNS).casefold()
    letters = unicodedata.normalize("NFC", _ACCENT.sub("", unicodedata.normalize("NFKD", spaced)))
    kept = "".join(c if unicodedata.category(c)[0] in "LMN" else " " for c in letters)
    slug = "_".join(kept.split())[:48].rstrip("_")
    if not slug or slug[0].isdigit():
        return f"{kind}_{slug or 1}"
    reserved = (
        slug in dialect.reserved or slug in ("true", "false") or dialect.tokenize(slug)[0].kind != "word"
    )
    return f"{slug}_{kind}" if reserved else slug


class PlainChecker(Checker):
    """A strict checker of texts in plain names. The database judges them in its own."""

    def __init__(self, catalog: Catalog, names: PlainNames, mode: Mode = "guards") -> None:
        super().__init__(catalog, mode, strict=True)
        self._names, self._tokenize = names, catalog.dialect.tokenize

    def check(self, text: str, final: bool = False) -> Verdict:
        check = super().check
        verdict = check(self._names.restore(text), final)
        if verdict.status != "rejected":
            return verdict
        if not final and (tokens := self._tokenize(text)) and (last := tokens[-1]).end == len(text):
            # The last word may be the start of a name.
            before, word = text[: last.start], text[last.start :]
            longer = self._names.starting(fold(word[1:] if word[0] in '"`[' else word))
            endings = [self._names.restore(before + name) for name in longer]
            if longer:
                endings.append(self._names.restore(before) + word)
            if any(check(ending).status != "rejected" for ending in endings):
                return Verdict("partial")
        return replace(
            verdict,
            position=self._position(text, verdict.position),
            from_position=self._position(text, verdict.from_position),
            tables=tuple(self._names[table] for table in verdict.tables),
        )

    def _position(self, text: str, position: int | None) -> int | None:
        """From a place in the restored text to that in `text`."""
        for start, end, real in self._names.replacements(text):
            if position is None or position <= start:
                break
            position = max(start, position - len(real) + end - start)
        return position
