"""Rules as formulas over the closed answers, and the likeliest answers that obey one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from sayso.errors import SchemaError

MAX_SIZE = 100_000
_SECONDS = 5

V = TypeVar("V")


@dataclass(frozen=True, eq=False)
class Is:
    """A variable is in one of some of its `count` states."""

    variable: Any
    states: frozenset[int]
    count: int


@dataclass(frozen=True, eq=False)
class Demand:
    """An open field fits a further schema. It counts as true, since the field can be written to fit."""

    field: Any
    schema: dict[str, Any]
    negated: bool = False


@dataclass(frozen=True, eq=False)
class AtLeast:
    """The one connective: "and", "or" and every count are cases of it."""

    least: int
    parts: tuple[Formula, ...] = ()
    size: int = 1


Formula: TypeAlias = Is | Demand | AtLeast
TRUE, FALSE = AtLeast(0), AtLeast(1)


def is_in(variable: Any, flags: Sequence[bool]) -> Formula:
    states = frozenset(index for index, flag in enumerate(flags) if flag)
    return TRUE if all(flags) else Is(variable, states, len(flags)) if states else FALSE


def at_least(least: int, parts: Iterable[Formula]) -> Formula:
    parts = list(parts)
    least -= sum(part is TRUE for part in parts)
    parts = [part for part in parts if part is not TRUE and part is not FALSE]
    if least <= 0 or least > len(parts):
        return TRUE if least <= 0 else FALSE
    size = 1 + sum(part.size if isinstance(part, AtLeast) else 1 for part in parts)
    if size > MAX_SIZE:
        raise SchemaError(f"the rules have more than {MAX_SIZE:,} parts.", "Simplify them.")
    return parts[0] if len(parts) == 1 else AtLeast(least, tuple(parts), size)


def at_most(most: int, parts: Iterable[Formula]) -> Formula:
    return negate(at_least(most + 1, parts))


def all_of(*parts: Formula) -> Formula:
    return at_least(len(parts), parts)


def any_of(*parts: Formula) -> Formula:
    return at_least(1, parts)


def implies(condition: Formula, consequence: Formula) -> Formula:
    return any_of(negate(condition), consequence)


def negate(formula: Formula) -> Formula:
    if isinstance(formula, Is):
        return replace(formula, states=frozenset(range(formula.count)) - formula.states)
    if isinstance(formula, Demand):
        return replace(formula, negated=not formula.negated)
    return at_least(len(formula.parts) - formula.least + 1, map(negate, formula.parts))


def atoms(formula: Formula) -> Iterator[Is | Demand]:
    if isinstance(formula, AtLeast):
        for part in formula.parts:
            yield from atoms(part)
    else:
        yield formula


def demands(formula: Formula, chosen: Mapping[Any, int]) -> list[Demand] | None:
    """What the open fields must do for the formula to hold. None if it cannot."""
    if isinstance(formula, Is):
        return [] if chosen[formula.variable] in formula.states else None
    if isinstance(formula, Demand):
        return [formula]
    met = sorted((found for part in formula.parts if (found := demands(part, chosen)) is not None), key=len)
    return (
        [demand for found in met[: formula.least] for demand in found] if len(met) >= formula.least else None
    )


def holds(formula: Formula, chosen: Mapping[Any, int]) -> bool:
    return demands(formula, chosen) is not None


def satisfiable(formula: Formula) -> bool:
    return (
        cheapest(formula, {a.variable: [0.0] * a.count for a in atoms(formula) if isinstance(a, Is)})
        is not None
    )


def cheapest(formula: Formula, costs: Mapping[V, Sequence[float]]) -> dict[V, int] | None:
    """The state of each variable, with the least cost in all, such that `formula` holds. None if none does.

    A state of infinite cost is never chosen.
    """
    chosen = {variable: int(np.argmin(own)) for variable, own in costs.items()}
    if holds(formula, chosen):
        return chosen
    if formula is FALSE:
        return None
    program = _Program(costs)
    program.rows.append((program.columns(formula), 1, np.inf))
    found = program.solve()
    return None if found is None else chosen | found


@dataclass
class _Program(Generic[V]):
    """An integer program with a 0/1 column for each state of a variable, and for each connective."""

    costs: Mapping[V, Sequence[float]]
    starts: dict[V, int] = field(default_factory=dict)
    prices: list[float] = field(default_factory=list)
    rows: list[tuple[list[tuple[int, int]], float, float]] = field(default_factory=list)  # terms, low, high

    def columns(self, formula: Formula) -> list[tuple[int, int]]:
        """Terms whose sum is 1 only if `formula` holds, and otherwise 0."""
        if isinstance(formula, Is):
            if formula.variable not in self.starts:
                start = self.starts[formula.variable] = len(self.prices)
                self.prices += self.costs[formula.variable]
                self.rows.append(([(start + state, 1) for state in range(formula.count)], 1, 1))
            return [(self.starts[formula.variable] + state, 1) for state in sorted(formula.states)]
        own = len(self.prices)
        self.prices.append(0.0)
        if isinstance(formula, AtLeast):
            terms = [term for part in formula.parts for term in self.columns(part)]
            self.rows.append(([*terms, (own, -formula.least)], 0, np.inf))
        return [(own, 1)]

    def solve(self) -> dict[V, int] | None:
        from scipy.optimize import milp
        from scipy.sparse import coo_array

        terms, lows, highs = zip(*self.rows, strict=True)
        rows, columns, weights = np.array(
            [(r, *term) for r, own in enumerate(terms) for term in own], np.int32
        ).T
        matrix = coo_array((weights.astype(float), (rows, columns)), shape=(len(terms), len(self.prices)))
        allowed = np.isfinite(self.prices)
        result = milp(
            np.where(allowed, self.prices, 0),
            integrality=1,
            bounds=(0, allowed.astype(float)),
            constraints=(matrix, lows, highs),
            options={"mip_rel_gap": 0, "time_limit": _SECONDS},
        )
        if result.status == 2:
            return None
        if result.status != 0:
            raise SchemaError(
                f"The rules between the fields take over {_SECONDS} s to solve.", "Simplify them."
            )
        return {
            v: int(result.x[start : start + len(self.costs[v])].argmax()) for v, start in self.starts.items()
        }
