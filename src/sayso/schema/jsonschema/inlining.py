"""A JSON Schema with its references written out, and its keywords normalised."""

from collections.abc import Mapping
from typing import Any

from sayso.errors import SchemaError
from sayso.messages import show
from sayso.schema import limits
from sayso.schema.errors import at_pointer
from sayso.schema.jsonschema.keywords import NOTES, TYPE_NAME, UNSUPPORTED, Node, Part, map_children
from sayso.schema.jsonschema.normalise import normalise, warn_of_keywords, with_null
from sayso.schema.jsonschema.pydantic_export import NO_JSON
from sayso.schema.jsonschema.references import References
from sayso.schema.jsonschema.validation import check_keywords
from sayso.schema.regexes import compiled_pattern

MAX_RECURSION = 3
"""How many times a type may stand within itself."""
MAX_PARTS = 5_000


class _TooLargeError(SchemaError):
    pass


def inline(document: Node) -> tuple[Node, int | None]:
    """The schema, and the depth at which its recursion was cut, if it has any."""
    for depth in range(MAX_RECURSION, -1, -1):
        inliner = _Inliner(document, depth)
        try:
            schema = inliner.part(document, "#", (id(document),), negated=False)
        except _TooLargeError:
            if not depth:
                raise
            continue
        break
    if not isinstance(schema, dict):
        cause = ", since a required field contains itself without end" if inliner.cut else ""
        raise SchemaError(f"No value satisfies the JSON Schema{cause}.", "Make a field optional.")
    check_keywords(schema)
    warn_of_keywords(document)
    return schema, depth if inliner.cut else None


class _Inliner:
    def __init__(self, document: Node, depth: int) -> None:
        self.references, self.depth = References(document), depth
        self.parts, self.values, self.cut = 0, 0, False

    def part(self, given: Any, where: str, within: tuple[int, ...], negated: bool) -> Part:
        """`within` has the targets that are being written out. Cutting one that is `negated` would widen it."""
        if isinstance(given, bool):
            return given
        if not isinstance(given, Mapping):
            raise SchemaError(f"The JSON Schema at {where} must be an object, not {show(given)}.")
        self._count(given, where, within)
        if given.get("$comment") == NO_JSON:
            raise SchemaError(f"{NO_JSON}: {where}.", "Use another.")
        node = normalise(given, self.references, negated)
        if refused := sorted(node.keys() & UNSUPPORTED):
            raise SchemaError(
                f"The JSON Schema keyword {refused[0]!r} at {where} cannot be honoured.", "Remove it."
            )
        node = map_children(
            node, where, lambda child, at, key: self.part(child, at, within, negated or key in ("not", "if"))
        )
        with at_pointer(where):
            for pattern in (node.get("pattern"), *node.get("patternProperties", {})):
                if isinstance(pattern, str):
                    compiled_pattern(pattern)
        if "$ref" in node:
            del node["$ref"]
            node["allOf"] = [self._target(given, where, within, negated), *node.get("allOf", [])]
        if not node.pop("nullable", False):
            return _pruned(node)
        notes = {key: node.pop(key) for key in list(node) if key in NOTES}
        return with_null(_pruned(node), notes)

    def _count(self, given: Mapping[str, Any], where: str, within: tuple[int, ...]) -> None:
        self.parts += 1
        self.values += sum(len(v) if isinstance(v, list) else limits.weight(v) for v in given.values())
        if self.parts > MAX_PARTS:
            raise _TooLargeError(f"The JSON Schema has more than {MAX_PARTS:,} parts.", "Split it.")
        if self.values > limits.MAX_REPEATED:
            raise _TooLargeError(f"In the JSON Schema, {limits.TOO_REPEATED[0]}", limits.TOO_REPEATED[1])
        if len(within) > limits.MAX_DEPTH or where.count("/") > 2 * limits.MAX_DEPTH:
            raise _TooLargeError(
                f"The JSON Schema nests more than {limits.MAX_DEPTH} levels deep.", "Flatten it."
            )

    def _target(self, holder: Mapping[str, Any], where: str, within: tuple[int, ...], negated: bool) -> Part:
        with at_pointer(where):
            target = self.references.target(holder)
        if within.count(id(target)) > self.depth:
            if negated:
                raise SchemaError(f"A recursive '$ref' under 'not' or 'if' cannot be honoured, at {where}.")
            self.cut = True
            return False
        part = self.part(target, where, (*within, id(target)), negated)
        if isinstance(part, dict):
            part[TYPE_NAME] = part.pop("title", holder["$ref"].rpartition("/")[2])
        return part


def _pruned(node: Node) -> Part:
    """`node` without the parts that nothing satisfies, which is how a recursion ends."""
    if False in node.get("allOf", []):
        return False
    for key in ("anyOf", "oneOf"):
        if node.get(key):
            node[key] = [part for part in node[key] if part is not False]
            if not node[key]:
                return False
    if node.get("type") == "object" and isinstance(node.get("required"), list):
        impossible = [name for name, part in node.get("properties", {}).items() if part is False]
        return not any(name in node["required"] for name in impossible) and node
    if node.get("type") == "array" and node.get("items") is False and "prefixItems" not in node:
        return not node.get("minItems") and node
    return node
