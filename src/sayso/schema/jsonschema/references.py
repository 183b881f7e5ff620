"""Finds what a `$ref` names within its document. Nothing is fetched."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import unquote, urljoin

from sayso.errors import SchemaError
from sayso.messages import show
from sayso.schema.jsonschema.keywords import children
from sayso.schema.limits import MAX_DEPTH

MAX_PARTS = 50_000
_LONGEST_ID = 2_000  # characters: every reference within it copies it


class References:
    def __init__(self, document: Mapping[str, Any]) -> None:
        self._document = document
        self._is_draft_4 = "draft-04" in str(document.get("$schema"))  # whose `id` is later drafts' `$id`

    def target(self, holder: Mapping[str, Any]) -> Any:
        """The schema that `holder["$ref"]` names: by JSON Pointer, `$anchor` or `$id`."""
        reference, (bases, named) = holder["$ref"], self._index
        uri = _joined(bases.get(id(holder), ""), reference) if isinstance(reference, str) else None
        resource, _, fragment = (uri or "").partition("#")
        if uri is None or resource not in named:
            raise SchemaError(f"the $ref {show(reference)} leaves this schema.", "Use '#/$defs/Name'.")
        anchor, *steps = unquote(fragment).split("/")
        try:
            node = named[f"{resource}#{anchor}" if anchor else resource]
            for step in steps:
                key = step.replace("~1", "/").replace("~0", "~")
                node = node[int(key)] if isinstance(node, list | tuple) and key.isdigit() else node[key]
        except (LookupError, TypeError, ValueError):
            raise SchemaError(f"the $ref {show(reference)} points to nothing.", "Define it.") from None
        return node

    @cached_property
    def _index(self) -> tuple[dict[int, str], dict[str, Any]]:
        """Each container's base URI by its id, and the schemas that have a URI of their own."""
        bases: dict[int, str] = {}
        named: dict[str, Any] = {"": self._document}
        queue: list[tuple[Any, str]] = [(self._document, "")]
        for node, base in queue:
            if id(node) in bases:
                continue
            if isinstance(node, Mapping):
                name = node.get("$id", node.get("id") if self._is_draft_4 else None)
                if isinstance(name, str) and 0 < len(name) <= _LONGEST_ID:
                    uri = _joined(base, name)
                    named.setdefault(uri.removesuffix("#"), node)
                    base = uri.partition("#")[0]
                if isinstance(anchor := node.get("$anchor"), str):
                    named.setdefault(f"{base}#{anchor}", node)
            bases[id(node)] = base
            inner = node.values() if isinstance(node, Mapping) else node
            queue += [(child, base) for child in inner if isinstance(child, list | tuple | Mapping)]
        return bases, named


class Outline:
    """The schemas that a document uses. Faults but depth and size are left for its reader to report."""

    def __init__(self, document: Mapping[str, Any]) -> None:
        self.parts: list[tuple[str, Mapping[str, Any]]] = []  # each with its place
        # By the id of the root and of each reference's target: the targets that it names, and its own depth.
        self.links: dict[int, set[int]] = {id(document): set()}
        self.depths: dict[int, int] = {}
        self._targets: dict[int, Any] = {}  # by the id of the schema that holds the reference
        references, queue = References(document), [(document, "#", id(document), 1)]
        for part, where, root, depth in queue:
            if depth > MAX_DEPTH + 1:
                raise SchemaError(
                    f"The JSON Schema is nested more than {MAX_DEPTH} levels deep.", "Flatten it."
                )
            if len(queue) > MAX_PARTS:
                raise SchemaError(f"The JSON Schema has more than {MAX_PARTS:,} parts.", "Split it.")
            self.parts.append((where, part))
            self.depths[root] = depth
            queue += [
                (c, f"{where}/{at}", root, depth + 1) for at, c in children(part) if isinstance(c, Mapping)
            ]
            with suppress(SchemaError):
                if "$ref" in part and isinstance(target := references.target(part), Mapping):
                    self._targets[id(part)] = target
                    self.links[root].add(id(target))
                    if id(target) not in self.links:
                        self.links[id(target)] = set()
                        queue.append((target, part["$ref"], id(target), 1))

    def combined(self, part: Mapping[str, Any]) -> list[Any]:
        """The schemas that apply directly to the same value as `part`."""
        lists = [part[key] for key in ("allOf", "anyOf", "oneOf") if isinstance(part.get(key), list)]
        others = [self._targets.get(id(part)), *(other for listed in lists for other in listed)]
        return [other for other in others if isinstance(other, Mapping)]


def _joined(base: str, reference: str) -> str:
    if reference.startswith("#"):  # urljoin drops a base such as urn:x
        return base + reference
    with suppress(ValueError):
        return urljoin(base, reference)
    return reference
