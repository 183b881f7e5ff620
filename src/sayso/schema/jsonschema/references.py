"""Finds what a `$ref` names within its document. Nothing is fetched."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any
from urllib.parse import unquote, urljoin

from sayso.errors import SchemaError
from sayso.messages import show

_LONGEST_ID = 2_000  # characters: every reference within it copies it


class References:
    def __init__(self, document: Mapping[str, Any]) -> None:
        self._document = document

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
                if isinstance(name := node.get("$id"), str) and 0 < len(name) <= _LONGEST_ID:
                    uri = _joined(base, name)
                    named.setdefault(uri.removesuffix("#"), node)
                    base = uri.partition("#")[0]
                if isinstance(anchor := node.get("$anchor"), str):
                    named.setdefault(f"{base}#{anchor}", node)
            bases[id(node)] = base
            children = node.values() if isinstance(node, Mapping) else node
            queue += [(child, base) for child in children if isinstance(child, list | tuple | Mapping)]
        return bases, named


def _joined(base: str, reference: str) -> str:
    if reference.startswith("#"):  # urljoin drops a base such as urn:x
        return base + reference
    with suppress(ValueError):
        return urljoin(base, reference)
    return reference
