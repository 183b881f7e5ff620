"""Bounds the digits of a JSON number, which a small model would otherwise go on writing for ever."""

from dataclasses import dataclass

# The most digits in an integer; in all, once there is a fraction (as many as a float keeps); in an exponent.
_INTEGER, _FRACTION, _EXPONENT = 20, 15, 2


@dataclass(frozen=True)
class NumberState:
    """Where a JSON text stands, as far as numbers go."""

    in_string: bool = False
    escaped: bool = False
    digits: int = 0
    limit: int = _INTEGER

    @property
    def room(self) -> int | None:
        """How many more digits may follow, or None outside a number."""
        return max(self.limit - self.digits, 0) if self.digits or self.limit != _INTEGER else None

    def after(self, piece: bytes) -> "NumberState":
        in_string, escaped, digits, limit = self.in_string, self.escaped, self.digits, self.limit
        for character in piece.decode("latin-1"):
            if in_string:
                in_string, escaped = escaped or character != '"', not escaped and character == "\\"
            elif character in "0123456789":
                digits += 1
            elif character == ".":
                limit = max(_FRACTION, digits + 1)
            elif character in "eE" and digits:
                digits, limit = 0, _EXPONENT
            elif character not in "+-":
                in_string, digits, limit = character == '"', 0, _INTEGER
        return NumberState(in_string, escaped, digits, limit)
