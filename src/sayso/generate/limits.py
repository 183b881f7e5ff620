"""Refuses the schemas and grammars that would crash or stall llguidance.

It follows references and rules by recursion, and overflows its stack on a long chain. Its own limits stop the rest.
"""

import json
import re
from collections.abc import Hashable, Iterator, Mapping
from graphlib import TopologicalSorter
from itertools import accumulate
from typing import Any, TypeVar

import numpy as np

from sayso.errors import SchemaError
from sayso.messages import show
from sayso.schema.errors import at_pointer
from sayso.schema.jsonschema.references import Outline
from sayso.schema.limits import check_brackets
from sayso.schema.regexes import check_pattern, regex_size, written_size

MAX_CHAIN = 1_000  # levels, through references or rules
MAX_COMBINED = 20_000  # schemas that apply to one value, with references written out
MAX_COMBINED_DEPTH = 64
MAX_LISTED = 20_000  # values within the lists and objects that enum and const give: each becomes a rule
MAX_COUNTS = {
    "enum": 100_000,
    **dict.fromkeys(("properties", "required", "prefixItems"), 2_000),
    "patternProperties": 100,
    "allOf": 500,
    **dict.fromkeys(("minLength", "minItems", "minProperties"), 100_000),
}

Name = TypeVar("Name", bound=Hashable)

_LARK_TOKEN = re.compile(
    r"""(?://|\#)[^\n]*+
    |(?P<data>%(?:json|regex|llguidance))\s*+
    |(?:^|(?<=\{))[ \t]*+[?!]?(?P<defined>[A-Za-z_][\w-]*+)(?=[ \t]*+[:\[.])
    |(?P<name>[A-Za-z_][\w-]*+)
    |"(?P<text>(?:\\.|[^"\\\n])*+)"?i?
    |/(?P<regex>(?:\\.|[^/\\])*+)/?[imslux]*+
    |[{~][ \t]*+(?P<count>\d++)
    |(?P<operator>[()\[\]?*+&|])""",
    re.VERBOSE | re.MULTILINE | re.DOTALL,
)


def check_json_schema(document: Mapping[str, Any]) -> None:
    outline = Outline(document)
    if _longest_chain(outline.links, outline.depths) > MAX_CHAIN:
        cause = f"The JSON Schema is more than {MAX_CHAIN:,} levels deep, counting through its references."
        raise SchemaError(cause, "Shorten the chain of references.")
    sizes: dict[int, tuple[int, int]] = {}

    def combined(part: Any, depth: int) -> tuple[int, int]:
        """How many schemas apply to the same value as `part`, and how deep they nest."""
        if id(part) not in sizes and depth <= MAX_COMBINED_DEPTH:
            inner = [combined(other, depth + 1) for other in outline.combined(part)]
            sizes[id(part)] = (
                1 + sum(size for size, _ in inner),
                1 + max((height for _, height in inner), default=0),
            )
        size, height = sizes.get(id(part), (0, depth))
        if size > MAX_COMBINED or height > MAX_COMBINED_DEPTH:
            raise SchemaError(
                f"references, allOf, anyOf and oneOf combine more than {MAX_COMBINED:,} schemas for one value, "
                f"nest more than {MAX_COMBINED_DEPTH} deep, or go in a circle.",
                "Simplify them.",
            )
        return size, height

    listed = 0
    for where, part in outline.parts:
        with at_pointer(where):
            combined(part, 0)
            for keyword in MAX_COUNTS.keys() & part.keys():
                count = len(given) if isinstance(given := part[keyword], dict | list) else given
                if isinstance(count, int | float) and count > MAX_COUNTS[keyword]:
                    raise SchemaError(
                        f"{keyword!r} is past its limit of {MAX_COUNTS[keyword]:,}.", "Use fewer."
                    )
            if (listed := listed + _listed_values(part)) > MAX_LISTED:
                cause = f"the lists and objects in 'enum' and 'const' hold more than {MAX_LISTED:,} values."
                raise SchemaError(cause, "Use fewer.")
            keyed = part.get("patternProperties")
            for pattern in (part.get("pattern"), *(keyed if isinstance(keyed, dict) else ())):
                if isinstance(pattern, str):
                    check_pattern(pattern)


def _listed_values(part: Mapping[str, Any]) -> int:
    """Counts no further than just past the limit."""
    given = [part.get("const"), *(part["enum"] if isinstance(part.get("enum"), list) else ())]
    found: list[Any] = [value for value in given if isinstance(value, list | dict)]
    for value in found:  # it grows while it is read
        if isinstance(value, list | dict) and len(found) <= MAX_LISTED:
            found += value.values() if isinstance(value, dict) else value
    return len(found)


def check_lark(source: str) -> None:
    check_brackets(source)
    bodies: dict[str, list[str | int]] = {"": []}
    body = bodies[""]
    for kind, text in _lark_tokens(source):
        if kind == "defined":
            body = bodies.setdefault(text, [])
        elif kind == "regex":  # its repeats count towards those of the terminal that it is part of
            body += [regex_size(text), *re.findall(r"(?<![\\(])[?*]", text)]
        elif kind == "text":
            body.append(len(text))
        else:
            body.append("{" + text if kind == "count" else {"[": "(", "]": ")"}.get(text, text))
    links = {name: {token for token in body if token in bodies} for name, body in bodies.items()}
    depths = {
        n: 1 + max(accumulate((t == "(") - (t == ")") for t in [0, *body])) for n, body in bodies.items()
    }
    if _longest_chain(links, depths) > MAX_CHAIN:
        cause = f"its rules, terminals and parentheses are more than {MAX_CHAIN:,} levels deep."
        raise SchemaError(cause, "Shorten the chain.")
    # A terminal is written out wherever it is used, and a rule is not. llguidance refuses a circle of terminals.
    terminals = {name: {str(other) for other in used if str(other).isupper()} for name, used in links.items()}
    sizes: dict[str | int, int] = {}
    try:
        names = list(TopologicalSorter(terminals).static_order())
    except ValueError as circle:
        raise SchemaError(
            f"the terminal {show(circle.args[1][0])} contains itself.", "Make it a rule."
        ) from None
    for name in names:
        tokens = (sizes.get(token, token) if name.isupper() else token for token in bodies[name])
        size = written_size(tokens, show(name), len(source))
        sizes[name] = size if name.isupper() else 1


def _lark_tokens(source: str) -> Iterator[tuple[str, str]]:
    """Each token's kind and text. Embedded JSON is checked, and left out."""
    position = 0
    while token := _LARK_TOKEN.search(source, position):
        position = token.end()
        if token.lastgroup == "data":
            try:
                data, position = json.JSONDecoder().raw_decode(source, position)
            except (ValueError, RecursionError):
                raise SchemaError(f"what follows {token['data']} is not JSON.", "Correct it.") from None
            if token["data"] == "%json" and isinstance(data, dict):
                check_json_schema(data)
        elif token.lastgroup:
            yield token.lastgroup, token[token.lastgroup]


def _longest_chain(links: Mapping[Name, Any], depths: Mapping[Name, int]) -> int:
    """No less than the depth of any path that meets nothing twice: all that lie on a circle count together."""
    if (total := sum(depths.values())) <= MAX_CHAIN:
        return total
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    numbers = {name: number for number, name in enumerate(links)}
    edges = np.array(
        [(numbers[name], numbers[other]) for name in links for other in (name, *links[name])], np.int32
    )
    graph = coo_array((np.ones(len(edges)), edges.T), shape=(len(links), len(links)))
    count, circles = connected_components(graph, connection="strong")
    longest = np.bincount(circles, [depths[name] for name in links]).tolist()
    onward: dict[int, set[int]] = {circle: set() for circle in range(count)}
    for start, end in circles[edges].tolist():
        onward[start] |= {end} - {start}
    for circle in TopologicalSorter(onward).static_order():
        longest[circle] += max((longest[other] for other in onward[circle]), default=0)
    return int(max(longest))
