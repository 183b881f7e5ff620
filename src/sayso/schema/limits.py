"""How large a schema may be, and the check that plain data is safe to walk."""

from collections.abc import Mapping

from sayso.errors import SchemaError

MAX_FIELDS = 1_000
MAX_OPTIONS = 10_000
MAX_DEPTH = 32
MAX_CONTAINERS = 500_000  # lists and objects
MAX_FILE_BYTES = 32 << 20
# Aliases and $ref let a few lines stand for any amount of work, even within the limits above.
MAX_REPEATED = 1_000_000
CHARACTERS_PER_VALUE = 32

_LEAVES = (str, int, type(None))  # tested first, because a test for Mapping is slow
_CONTAINERS = (dict, list, tuple, Mapping)

# Each is a cause and its fix.
TOO_DEEP = f"the schema nests more than {MAX_DEPTH} levels deep, or contains itself.", "Flatten it."
TOO_MANY_CONTAINERS = f"it has more than {MAX_CONTAINERS:,} lists and objects.", "Use a smaller schema."
TOO_MANY_OPTIONS = f"it has more than {MAX_OPTIONS:,} options.", "Split it into several questions."
TOO_REPEATED = (
    f"aliases or references repeat more than {MAX_REPEATED:,} values in the schema.",
    "Use a smaller schema.",
)


def check_field_count(count: int) -> None:
    if count == 0:
        raise SchemaError("The schema has no fields.", "Add at least one question.")
    if count > MAX_FIELDS:
        raise SchemaError(f"The schema has {count:,} fields and the limit is {MAX_FIELDS:,}.", "Split it.")


def check_brackets(text: str) -> None:
    """Refuse JSON text with too many containers before it is parsed, which holds the GIL."""
    if text.count("[") + text.count("{") > MAX_CONTAINERS:
        raise SchemaError(*TOO_MANY_CONTAINERS)


def weight(scalar: object) -> int:
    """How many values a scalar counts as when it is repeated: long text counts as several."""
    return 1 + len(scalar) // CHARACTERS_PER_VALUE if isinstance(scalar, str) else 1


def check_shape(data: object) -> None:
    """Refuse `data` that is too deep or too repetitive to walk. Visits each container once."""
    # id -> (height, size with repeats written out, the container: holding it keeps its id unique)
    seen: dict[int, tuple[int, int, object]] = {}
    repeated = 0

    def measure(node: object, depth: int) -> tuple[int, int]:
        nonlocal repeated
        if isinstance(node, _LEAVES) or not isinstance(node, _CONTAINERS):
            return 0, weight(node)
        if id(node) in seen:
            height, size, _ = seen[id(node)]
            repeated += size
            return height, size
        if depth > MAX_DEPTH:
            raise SchemaError(*TOO_DEEP)
        height, size = 0, 1
        for child in node.values() if isinstance(node, Mapping) else node:
            child_height, child_size = measure(child, depth + 1)
            height, size = max(height, child_height), size + child_size
        seen[id(node)] = (height + 1, size, node)
        return height + 1, size

    if measure(data, 1)[0] > MAX_DEPTH:
        raise SchemaError(*TOO_DEEP)
    if repeated > MAX_REPEATED:
        raise SchemaError(*TOO_REPEATED)
