"""The names that a model reads in place of values that tell it nothing, such as 1, 2 and 3, or "B" and "S"."""

import re
from collections.abc import Sequence
from enum import Enum
from functools import lru_cache

_LONGEST_CODE = 4


def telling_names(names: Sequence[object], values: Sequence[object]) -> list[str] | None:
    """Each value's name as the model reads it. None if the values say as much, or the names will not do."""
    texts = [name for name in names if isinstance(name, str) and name.strip()]
    if not len(set(texts)) == len(names) == len(values) or any(type(value) is bool for value in values):
        return None
    pairs = zip(texts, values, strict=True)
    unlike = [(name, value) for name, value in pairs if value is not None and _bare(name) != _bare(value)]
    if all(isinstance(value, str) for _, value in unlike):
        # Names such as OPTION_1 and OPTION_2 say nothing.
        numbered = len(texts) > 1 and len({name.rstrip("0123456789") for name in texts}) == 1
        if numbered or not unlike or not all(_is_code(str(value), name) for name, value in unlike):
            return None
    # Capitals are how code spells a constant, and a model knows a word better without them.
    lowered = [name.lower() if name.isupper() else name for name in texts]
    return lowered if len(set(lowered)) == len(texts) else texts


@lru_cache(maxsize=64)
def member_names(kind: type[Enum]) -> dict[str, str]:
    """What the model reads for each member, by the member's name. Empty if it reads the values."""
    members = [member for name, member in kind.__members__.items() if name == member.name]
    names = [member.name for member in members]
    return dict(zip(names, telling_names(names, [member.value for member in members]) or (), strict=False))


def _bare(text: object) -> str | None:
    return re.sub(r"[\W_]", "", str(text)).casefold() if isinstance(text, str | int | float) else None


def _is_code(value: str, name: str) -> bool:
    """Such as "B", "bil", "SHP", "03" or "dept_7", and unlike "yes", "red" or "over 5 days"."""
    if not value.isascii() or " " in value or len(_bare(name) or "") < 2:
        return False
    if len(value) <= 2 or not any(map(str.isalpha, value)) or any(map(str.isdigit, value)):
        return True
    letters = iter(name.casefold())
    return len(value) <= _LONGEST_CODE and (value.isupper() or all(c in letters for c in value.casefold()))
