"""How tables link up where nothing declares it, as in a workbook, and which column names a table's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sayso.sql.answers.values import name_words
from sayso.sql.definitions import ForeignKey, Table

Texts = Mapping[tuple[str, str], Sequence[str]]  # of each table and column

KEY_WORDS = frozenset({"id", "code", "no", "nr", "num", "number", "key", "ref", "sku", "uuid"})
_NAME_WORDS = ("company", "customer", "client", "supplier", "vendor", "employee", "person", "label")
_CONTAINED = 0.9  # of a column's texts are among those of the key that it refers to


def with_inferred_keys(tables: Sequence[Table], texts: Texts, wanted: Mapping[str, str]) -> list[Table]:
    """A table's first column is taken for its key, if other tables' names or texts point to it.

    `wanted` is that of `PlainNames`, by which ClientID is the same as client_id.
    """
    if any(table.foreign_keys for table in tables):
        return list(tables)
    links: dict[str, list[ForeignKey]] = {table.name: [] for table in tables}
    by_words: dict[tuple[str, ...], list[tuple[Table, str]]] = {}
    by_text: dict[str, list[tuple[Table, str]]] = {}
    for table in tables:
        if len(table.primary_key) > 1 or not table.columns:
            continue
        key = table.primary_key[0] if table.primary_key else table.columns[0].name
        own = name_words(wanted.get(key, key))
        if len(own) == 1 and own[0] in KEY_WORDS - {"sku"}:  # customers.id is customer_id elsewhere
            spellings = {(word, *own) for word in name_words(table.name)} | {(*name_words(table.name), *own)}
        else:
            spellings = {own} if KEY_WORDS.intersection(own) else set()
        for spelling in spellings:
            by_words.setdefault(spelling, []).append((table, key))
        for text in texts.get((table.name, key), ()):
            by_text.setdefault(text, []).append((table, key))
    for table in tables:
        for column in table.columns:
            own = name_words(wanted.get(column.name, column.name))
            owners, stored = by_words.get(own, []), set(texts.get((table.name, column.name), ()))
            if len(owners) > 1:
                # Several begin with customer_id, and the one that is named for it has the rows.
                owners = [(t, key) for t, key in owners if set(own) & set(name_words(t.name))]
            if not owners and len(stored) > 2 and column is not table.columns[0]:
                owners = [
                    (t, key)
                    for t, key in by_text.get(min(stored), ())
                    if len(stored.intersection(texts[t.name, key])) >= _CONTAINED * len(stored)
                ]
            if len(owners) == 1 and owners[0][0] is not table:
                links[table.name].append(ForeignKey((column.name,), owners[0][0].name, (owners[0][1],)))
    keys = {key.table: key.references for own in links.values() for key in own}
    return [
        replace(t, primary_key=t.primary_key or keys.get(t.name, ()), foreign_keys=tuple(links[t.name]))
        for t in tables
    ]


def name_columns(table: Table) -> list[str]:
    """The columns by which a person would tell one row from another: a name, or a first and a last one."""
    keys = {name for key in table.foreign_keys for name in key.columns}.union(table.primary_key)
    columns = {
        column.name: "".join(own)
        for column in table.columns
        if column.name not in keys and KEY_WORDS.isdisjoint(own := name_words(column.name))
    }
    parts = ("firstname", "givenname", "forename", "fname", "lastname", "familyname", "surname", "lname")
    if len(personal := [name for name, word in columns.items() if word.endswith(parts)]) == 2:
        return personal
    subject = name_words(table.name)[-1:]
    exact = (*(f"{word}name" for word in subject), "name", "fullname", *subject)
    named = [name for wanted in exact for name, word in columns.items() if word == wanted]
    named += [name for ending in ("name", "title") for name, word in columns.items() if word.endswith(ending)]
    return [*named, *(name for name, word in columns.items() if word in _NAME_WORDS)][:1]
