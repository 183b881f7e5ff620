"""Where decoding should backtrack to after a rejection: the earlier tokens that may have caused it."""

import bisect
from collections.abc import Iterator, Sequence

from sayso.generate.constraint import Revision
from sayso.runtime.prefix_cache import shared_length
from sayso.sql.catalog import Catalog
from sayso.sql.lexer import Token
from sayso.sql.parser import COMPOUND
from sayso.sql.verdict import Verdict

_AFTER_FROM = {"WHERE", "GROUP", "HAVING", "WINDOW", "ORDER", "LIMIT", ";", *COMPOUND}
_TABLES = 8  # of those that have a missing column


def backtrack_points(text: str, starts: Sequence[int], verdict: Verdict, catalog: Catalog) -> list[Revision]:
    """`starts` holds where each of the model's tokens begins in `text`, the refused one last."""

    def token_at(position: int) -> int:
        """The model's token in which the character at `position` begins."""
        return bisect.bisect_left(starts, starts[bisect.bisect(starts, position) - 1])

    tokens = catalog.dialect.tokenize(text)
    at = next((i for i, token in enumerate(tokens) if token.end > (verdict.position or 0)), None)
    if at is None:
        return []
    first = at - 2 if at >= 2 and tokens[at - 1].kind == "." else at  # the alias may be the wrong one
    last = at + 2 if at + 2 < len(tokens) and tokens[at + 1].kind == "." else at
    # The characters on either side count too: a token may hold both, and the name may have stopped short.
    span = range(token_at(max(tokens[first].start - 1, 0)), token_at(tokens[last].end) + 1)
    points = [Revision(keep) for keep in span]
    if verdict.from_position is None:
        return points
    for token, is_table in _from_clause(tokens, verdict.from_position):
        if not is_table:  # a join could go here
            points += [Revision(keep) for keep in {token_at(token.start - 1), token_at(token.start)}]
            continue
        for table in verdict.tables[:_TABLES]:
            wanted = (text[: token.start] + catalog.quote_table(table) + " ").encode().lower()
            agreed = wanted[: shared_length(wanted, text.encode().lower())]
            # The name may part ways with the one written at any token, if only in its case.
            for keep in range(token_at(token.start), token_at(len(agreed.decode(errors="ignore"))) + 1):
                rest = wanted[len(text[: starts[keep]].encode()) :]
                points.append(Revision(keep, rest if rest.strip() else b""))
    return points


def _from_clause(tokens: list[Token], position: int) -> Iterator[tuple[Token, bool]]:
    """Each table's name in the FROM at `position`, and then the token that closes it."""
    depth, before = 0, "FROM"
    for token in tokens:
        if token.start <= position:
            continue
        depth += (token.kind == "(") - (token.kind == ")")
        if depth < 0 or (depth == 0 and token.kind in _AFTER_FROM):
            yield token, False
            return
        if depth == 0 and before in ("FROM", "JOIN", ","):
            yield token, True
        before = token.kind
