"""The four kinds of question.

Constructors only tidy what they are given. Faults are reported when a `Schema` is built, because only
then is there a field to name.
"""

import json
from collections import Counter
from collections.abc import Iterable, KeysView, Mapping, Set
from dataclasses import dataclass, field, replace
from enum import Enum
from itertools import islice
from typing import Any, TypeAlias

from sayso.messages import show
from sayso.schema.limits import MAX_OPTIONS
from sayso.schema.option_names import member_names

Value: TypeAlias = str | int | float | bool | None

SCALARS = (str, int, float, bool, type(None))


@dataclass(frozen=True, eq=False, repr=False, slots=True)
class Option:
    """One allowed answer. The model reads its `label`, if it has one, in place of its `value`.

    That is the text of a `Score` level, whose value is its index, or the name of an enum's number or code.
    """

    value: Value
    description: str | None = None
    label: str | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if type(given := self.value) in SCALARS:
            return
        value = _plain(given)
        if isinstance(given, Enum):
            object.__setattr__(self, "label", self.label or member_names(type(given)).get(given.name))
            value = value if type(value) in SCALARS else given.name  # JSON has no tuple or object
        object.__setattr__(self, "value", value)

    @property
    def shown(self) -> Value:
        """What models and people read: the label, or else the value."""
        return self.value if self.label is None else self.label

    def _identity(self) -> tuple[object, ...]:
        # Python holds True == 1 == 1.0 and 0.0 == -0.0, but the model reads each differently.
        value = repr(self.value) if isinstance(self.value, float) else self.value
        return type(self.value), value, self.description, self.label

    def __eq__(self, other: object) -> bool:
        return self._identity() == other._identity() if isinstance(other, Option) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._identity())

    def __repr__(self) -> str:
        description = "" if self.description is None else f", {self.description!r}"
        label = "" if self.label is None else f", label={self.label!r}"
        return f"Option({self.value!r}{description}{label})"


@dataclass(frozen=True, init=False)
class Choice:
    """Pick one option. `options` lists values or `Option`s, or maps each value to its description.

    `ordered=True` says that the options form a scale in the order given, such as 1 to 5 stars.
    """

    instructions: str
    options: tuple[Option, ...]
    ordered: bool
    _fault: tuple[str, str] | None = field(init=False, repr=False, compare=False)

    def __init__(
        self,
        instructions: str,
        options: Iterable[Value | Option | Enum] | Mapping[Any, str | None],
        *,
        ordered: bool = False,
    ) -> None:
        listed, fault = _listed(options, ordered)
        uses = Counter(option.shown for option in listed if isinstance(option.shown, str))
        # Two enums may each have an OTHER.
        listed = tuple(
            replace(o, label=f"{o.label} ({show(o.value)})")
            if isinstance(o.label, str) and uses[o.label] > 1
            else o
            for o in listed
        )
        vars(self).update(instructions=instructions, options=listed, ordered=bool(ordered), _fault=fault)

    @property
    def unnamed(self) -> "Choice | None":
        """The question with values in place of names, if it has any. A fit may have been made that way."""
        if all(option.label is None for option in self.options):
            return None
        return Choice(self.instructions, [replace(o, label=None) for o in self.options], ordered=self.ordered)


@dataclass(frozen=True)
class YesNo:
    """Answer `True` or `False`. `yes` and `no` describe what each answer means."""

    instructions: str
    yes: str | None = None
    no: str | None = None
    unnamed: "YesNo | None" = field(default=None, kw_only=True, repr=False, compare=False)
    """For a question about one option of a `Tags`: see `Choice.unnamed`."""

    @property
    def options(self) -> tuple[Option, ...]:
        return Option(False, self.no), Option(True, self.yes)

    @property
    def ordered(self) -> bool:
        return False


@dataclass(frozen=True, init=False)
class Score:
    """Pick a level on a scale, lowest first. The answer's value is the level's index.

    `levels` lists labels or `Option(label, description)`s, or maps each label to its description.
    """

    instructions: str
    options: tuple[Option, ...]
    unnamed: "Score | None" = field(init=False, repr=False, compare=False)
    """See `Choice.unnamed`."""
    _fault: tuple[str, str] | None = field(init=False, repr=False, compare=False)

    def __init__(
        self, instructions: str, levels: Iterable[str | float | Option | Enum] | Mapping[Any, str | None]
    ) -> None:
        listed, fault = _listed(levels, ordered=True)
        options = tuple(Option(i, level.description, label=_label(level)) for i, level in enumerate(listed))
        named = any(level.label is not None for level in listed)
        unnamed = Score(instructions, [replace(level, label=None) for level in listed]) if named else None
        vars(self).update(instructions=instructions, options=options, unnamed=unnamed, _fault=fault)

    @property
    def levels(self) -> tuple[str, ...]:
        """The labels, so that `levels[answer.value]` is the answer's text."""
        return tuple(str(option.label) for option in self.options)

    @property
    def ordered(self) -> bool:
        return True


@dataclass(frozen=True, init=False)
class Tags:
    """Pick any number of the options, which are given as for `Choice`. The answer's value is a list.

    Each option is a yes/no question of its own, so its answer does not depend on the others.
    """

    instructions: str
    options: tuple[Option, ...]
    _fault: tuple[str, str] | None = field(init=False, repr=False, compare=False)

    def __init__(
        self, instructions: str, options: Iterable[Value | Option | Enum] | Mapping[Any, str | None]
    ) -> None:
        listed = Choice(instructions, options)
        vars(self).update(instructions=instructions, options=listed.options, _fault=listed._fault)

    @property
    def ordered(self) -> bool:
        return False

    @property
    def unnamed(self) -> None:
        """Its yes/no questions have their own."""

    def names(self, name: str) -> dict[Value, str]:
        return {option.value: tag_name(name, option.value) for option in self.options}

    def yes_nos(self, name: str) -> dict[str, YesNo]:
        """Each option's question. Fits hold these words, and those of format 1 the ones in `unnamed`."""
        lead = self.instructions.strip()
        lead += "." if lead[-1:].isalnum() else ""
        return {
            own: YesNo(
                f'{lead} Does "{_spelled(o.shown).replace("_", " ")}" apply?'.lstrip(),
                yes=o.description,
                unnamed=YesNo(f"{self.instructions}: {_spelled(o.value)}", yes=o.description),
            )
            for own, o in zip(self.names(name).values(), self.options, strict=True)
        }


Question: TypeAlias = Choice | YesNo | Score | Tags


def tag_name(field: str, option: Value) -> str:
    """What the question about one option of a `Tags` is called, such as topics["price"]."""
    return f"{field}[{json.dumps(option, ensure_ascii=False)}]"


def _spelled(value: Value) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _plain(value: Any) -> Any:
    """The built-in scalar behind an enum member, a NumPy scalar or a subclass; else `value` itself."""
    if isinstance(value, Enum):
        return _plain(value.value)
    if type(value).__module__ == "numpy" and getattr(value, "ndim", None) == 0:
        return value.item()
    if type(value) not in SCALARS:
        for kind in (str, int, float):
            if isinstance(value, kind):
                return kind(value)
    return value


def _listed(given: Any, ordered: bool) -> tuple[tuple[Option, ...], tuple[str, str] | None]:
    """The options in `given`, or the cause and fix of its being no list of options."""
    if isinstance(given, str | bytes) or not isinstance(given, Iterable):
        return (), (f"its options must be a list, such as ['a', 'b'], not {show(given)}.", "")
    # One past the limit is enough to refuse, and keeps range(10**9) from being built.
    if isinstance(given, Mapping):
        return tuple(Option(*pair) for pair in islice(given.items(), MAX_OPTIONS + 1)), None
    options = [o if isinstance(o, Option) else Option(o) for o in islice(given, MAX_OPTIONS + 1)]
    if isinstance(given, Set) and not isinstance(given, KeysView):
        if ordered:
            return (), ("a set has no order.", "Give the levels as a list, lowest first.")
        options.sort(key=lambda option: option.value if type(option.value) is str else show(option.value))
    return tuple(options), None


def _label(level: Option) -> Any:
    if level.label is not None:
        return level.label
    is_number = type(level.value) in (int, float) and abs(level.value) < 1e300  # type: ignore[arg-type]
    return str(level.value) if is_number else level.value
