"""Reading a flat JSON Schema of closed fields as questions.

Every option read here validates against its property, so any keyword that could forbid an option is
either applied or refused. Keywords that only annotate are ignored, as the standard says.
"""

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

from sayso.errors import SchemaError
from sayso.messages import Wording, show
from sayso.schema import limits
from sayso.schema.errors import FieldError, in_field
from sayso.schema.fields import Schema
from sayso.schema.jsonschema.keywords import AFTER, ASSERTIONS, NAMES, QUESTION, TYPES, VERBATIM
from sayso.schema.jsonschema.normalise import normalise, warn_of_keywords
from sayso.schema.jsonschema.pydantic_export import pydantic_document
from sayso.schema.jsonschema.references import References
from sayso.schema.jsonschema.repairs import named_values
from sayso.schema.jsonschema.validation import unknown_type
from sayso.schema.question_dicts import read_question, words
from sayso.schema.questions import Choice, Option, Question, Tags, YesNo

MAX_RANGE = 101  # 0 to 100

# keyword -> (the type it applies to, whether a value meets it)
_TESTS: dict[str, tuple[str, Callable[[Any, float], bool]]] = {
    "minimum": ("number", lambda value, bound: value >= bound),
    "maximum": ("number", lambda value, bound: value <= bound),
    "exclusiveMinimum": ("number", lambda value, bound: value > bound),
    "exclusiveMaximum": ("number", lambda value, bound: value < bound),
    "multipleOf": ("number", lambda value, bound: value % bound == 0),
    "minLength": ("string", lambda value, bound: len(value) >= bound),
    "maxLength": ("string", lambda value, bound: len(value) <= bound),
}
_SOURCES = ("enum", "const", "anyOf", "oneOf")
_FIELD_KEYWORDS = {"type", "nullable", *_SOURCES, *_TESTS}
_ROOT_KEYWORDS = {"type", "properties", "required", "additionalProperties", "unevaluatedProperties"}
_CONSTRAINTS = {*ASSERTIONS, "nullable", AFTER, VERBATIM}
_READ = {*_CONSTRAINTS, "description", NAMES}
_KINDS = {
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    type(None): {"null"},
}
_LIST_THEM = "List its options, or make it an integer with a minimum and a maximum, or use extract."
_CLOSED = Wording(
    "Use a Literal, an Enum (enum in JSON Schema), a bool, or an integer with a minimum and a maximum, "
    "or use extract.",
    _LIST_THEM,
    _LIST_THEM,
)

Node = Mapping[str, Any]


@lru_cache(maxsize=64)
def read_pydantic(model: Any) -> Schema:
    """A schema whose values `model.model_validate` accepts, so a field goes by its alias if it has one."""
    return read_json_schema(pydantic_document(model))


def read_json_schema(document: Node) -> Schema:
    reader = _OptionReader(document)
    properties = reader.properties()
    limits.check_field_count(len(properties))
    descriptions = {}
    for name, given in properties.items():
        with in_field(name):
            descriptions[name] = reader.description(given)
    uses = Counter(descriptions.values())
    questions = {}
    for name, given in properties.items():
        instructions = field_instructions(name, given, descriptions[name], uses[descriptions[name]] > 1)
        with in_field(name):
            questions[name] = reader.question(instructions, given)
    warn_of_keywords(document)
    return Schema(questions)


def field_instructions(name: str, given: Node, inherited: str | None, shared: bool) -> str:
    """A title behind a $ref names the type ('Sentiment'), not the field ('food'), and its `inherited`
    description may be `shared` by several fields, which must not all become the same question."""
    heading = _annotation(given, "title") or words(name)
    fallback = f"{heading}: {inherited}" if inherited and shared else inherited or heading
    return _annotation(given, "description") or fallback


def read_options(node: Node) -> tuple[list[Option], bool]:
    """The options of one field that has no references, and whether they are a scale."""
    return _OptionReader(node).options(node, 0)


def make_question(instructions: str, options: list[Option], ordered: bool) -> Question:
    answers = {option.value: option.description for option in options if type(option.value) is bool}
    if len(answers) == len(options) == 2:
        return YesNo(instructions, yes=answers[True], no=answers[False])
    return Choice(instructions, options, ordered=ordered)


def as_written(node: Node, question: Question) -> Question:
    """The question that the field was written from, if it has the same options. JSON Schema says less."""
    written = read_question("", node[QUESTION]) if isinstance(node.get(QUESTION), Mapping) else question
    same = [repr(o.value) for o in written.options] == [repr(o.value) for o in question.options]
    return written if same and isinstance(written, Tags) == isinstance(question, Tags) else question


def may_repeat(array: Node, options: Sequence[Option], is_range: bool) -> bool:
    """Counts and scores may, as must the items of an array that is longer than the list of options."""
    if isinstance(unique := array.get("uniqueItems"), bool):
        return not unique
    only_truths = all(isinstance(option.value, bool | None) for option in options)
    return is_range or only_truths or array.get("minItems", 0) > len(options)


class _OptionReader:
    """Follows the references of one document, and counts how much they repeat."""

    def __init__(self, document: Node) -> None:
        self.document, self.references = document, References(document)
        self.normalised: dict[int, Node] = {}  # by the id of the schema as given
        self.lists: dict[tuple[str, int], list[Option]] = {}  # by keyword and the list's id
        self.repeated = 0

    def properties(self) -> Node:
        try:
            root, _ = self.flatten(self.document, 0)
            _refuse_other_keywords(root, _ROOT_KEYWORDS)
        except SchemaError as error:
            raise error.within("At the top of the JSON Schema") from None
        properties, required = root.get("properties"), root.get("required", [])
        if root.get("type", "object") not in ("object", ["object"]) or not isinstance(properties, Mapping):
            raise SchemaError("A JSON Schema must be an object with one entry in 'properties' per field.")
        if not isinstance(required, list | tuple):
            raise SchemaError(f"'required' must be a list of field names, not {show(required)}.")
        for name in required:
            if not isinstance(name, str) or name not in properties:
                raise FieldError(name, "it is required but is not in 'properties'.", "Add it there.")
        return properties

    def flatten(self, given: object, depth: int) -> tuple[Node, int]:
        """`given` with its $ref and allOf merged in, and the depth reached. Its own annotations win."""
        if depth > limits.MAX_DEPTH:
            raise SchemaError(*limits.TOO_DEEP)
        if not isinstance(given, Mapping):
            raise SchemaError(f"{show(given)} lists no options.", _CLOSED)
        if id(given) not in self.normalised:
            self.normalised[id(given)] = normalise(given, self.references)
        node = self.normalised[id(given)]
        if "$ref" in node:
            keyword, target = "$ref", self.references.target(given)
        elif isinstance(node.get("allOf"), list | tuple) and len(node["allOf"]) == 1:
            keyword, target = "allOf", node["allOf"][0]
        else:
            return node, depth
        inner, depth = self.flatten(target, depth + 1)
        for key in _CONSTRAINTS & inner.keys() & node.keys():
            if key != keyword and (key != "type" or inner[key] != node[key]):
                raise SchemaError(f"'{key}' stands both beside and behind its {keyword}.", "Keep one.")
        # Only what is read later is copied, so a reference costs the same however large its target is.
        merged = {key: inner[key] for key in _READ if key in inner}
        return merged | {key: node[key] for key in _READ if key in node and key != keyword}, depth

    def description(self, given: object) -> str | None:
        """The description of a field or, failing that, of its type, optional or not."""
        node, depth = self.flatten(given, 0)
        branches = node.get("anyOf")
        if _annotation(node, "description") is None and isinstance(branches, list) and len(branches) == 2:
            others = [branch for branch in branches if branch != {"type": "null"}]
            if len(others) == 1:
                node, _ = self.flatten(others[0], depth + 1)
        return _annotation(node, "description")

    def question(self, instructions: str, given: object) -> Question:
        node, depth = self.flatten(given, 0)
        if _types(node) != {"array"} or not isinstance(node.get("items"), Mapping):
            return make_question(instructions, *self.options(given, 0))
        options, is_range = self.options(node["items"], depth + 1)
        _refuse_other_keywords(node, {"type", "items", "uniqueItems"})
        if may_repeat(node, options, is_range):
            raise SchemaError(
                "an array whose items may repeat cannot be decided.", "Make it a set, or use extract."
            )
        return Tags(instructions, options)

    def options(self, given: object, depth: int) -> tuple[list[Option], bool]:
        """The options that `given` allows, and whether they are a scale."""
        node, depth = self.flatten(given, depth)
        types = _types(node)
        sources = [key for key in _SOURCES if key in node]
        if not sources and (types is None or not types <= {"boolean", "integer", "null"}):
            kind = "any value" if types is None else f"an open {' or '.join(sorted(types - {'null'}))}"
            kind = "a date" if node.get("format") == "date" else kind
            raise SchemaError(f"{kind} cannot be decided, only a fixed set of options.", _CLOSED)
        _refuse_other_keywords(node, _FIELD_KEYWORDS)
        if sources == ["enum", "const"] and node["enum"] == [node["const"]]:
            sources = ["const"]  # some versions of pydantic write a Literal of one value both ways
        if len(sources) > 1:
            raise SchemaError(f"it has both '{sources[0]}' and '{sources[1]}'.", "Keep one.")
        if sources:
            options, ordered = self._listed(node, sources[0], depth), False
            _check_allowed(options, node, types)
            if names := {repr(value): name for name, value in named_values(dict(node)).items()}:
                options = [replace(o, label=names.get(repr(o.value), o.label)) for o in options]
        else:
            assert types is not None
            options = [Option(False), Option(True)] if "boolean" in types else []
            options += [Option(i) for i in _integers(node)] if "integer" in types else []
            options += [Option(None)] if "null" in types else []
            ordered = types == {"integer"}
        if node.get("nullable") is True and all(option.value is not None for option in options):
            return [*options, Option(None)], False
        return options, ordered

    def _listed(self, node: Node, keyword: str, depth: int) -> list[Option]:
        if keyword == "const":
            return [Option(node["const"])]
        items = node[keyword]
        if not isinstance(items, list | tuple):
            raise SchemaError(f"'{keyword}' must be a list, not {show(items)}.")
        if len(items) > limits.MAX_OPTIONS:
            raise SchemaError(*limits.TOO_MANY_OPTIONS)
        key = (keyword, id(items))
        if key in self.lists:
            self.repeated += len(self.lists[key])
            if self.repeated > limits.MAX_REPEATED:
                raise SchemaError(*limits.TOO_REPEATED)
        elif keyword == "enum":
            self.lists[key] = [Option(value) for value in items]
        else:
            self.lists[key] = self._union(items, keyword, depth)
        return self.lists[key]

    def _union(self, items: Sequence[Any], keyword: str, depth: int) -> list[Option]:
        options: list[Option] = []
        for item in items:
            branch, _ = self.options(item, depth + 1)
            if len(branch) == 1 and branch[0].description is None:
                note = _annotation(self.flatten(item, depth + 1)[0], "description")
                branch = [replace(branch[0], description=note or _annotation(item, "title"))]
            options += branch
            if len(options) > limits.MAX_OPTIONS:
                raise SchemaError(*limits.TOO_MANY_OPTIONS)
        # The types in an anyOf may overlap, but a constant that is written twice is a mistake.
        may_overlap = keyword == "anyOf" and not all("const" in item for item in items)
        unique: dict[tuple[type, object], Option] = {}
        for option in options:
            key = (type(option.value), option.value)
            if key in unique and not may_overlap:
                raise SchemaError(f"it has the option {show(option.value)} twice.", "Remove one.")
            unique.setdefault(key, option)
        return list(unique.values())


def _annotation(node: Node, key: str) -> str | None:
    text = node.get(key)
    return text if isinstance(text, str) and text.strip() else None


def _refuse_other_keywords(node: Node, honoured: set[str]) -> None:
    if others := sorted((_CONSTRAINTS - honoured) & node.keys()):
        raise SchemaError(
            f"the keyword '{others[0]}' cannot be honoured when deciding.", "Remove it, or use extract."
        )


def _types(node: Node) -> set[str] | None:
    if "type" not in node:
        return None
    names = node["type"] if isinstance(node["type"], list | tuple) else [node["type"]]
    for name in names:
        if name not in TYPES:
            raise unknown_type(name)
    return set(names)


def _number(node: Node, key: str) -> float | None:
    value: float | None = node.get(key)
    if value is not None and (type(value) not in (int, float) or not abs(value) < 1e300):
        raise SchemaError(f"'{key}' must be a finite number, not {show(value)}.")
    return value


def _step(node: Node) -> int:
    step = _number(node, "multipleOf")
    if step is not None and (step <= 0 or step != int(step)):
        raise SchemaError(f"'multipleOf' must be a positive whole number, not {show(step)}.")
    return int(step or 1)


def _integers(node: Node) -> range:
    lows, highs = [], []
    if (bound := _number(node, "minimum")) is not None:
        lows.append(math.ceil(bound))
    if (bound := _number(node, "exclusiveMinimum")) is not None:
        lows.append(math.floor(bound) + 1)
    if (bound := _number(node, "maximum")) is not None:
        highs.append(math.floor(bound))
    if (bound := _number(node, "exclusiveMaximum")) is not None:
        highs.append(math.ceil(bound) - 1)
    if not lows or not highs:
        raise SchemaError("an integer needs both a minimum and a maximum (ge= and le= in pydantic).")
    step, high = _step(node), min(highs)
    low = max(lows) + -max(lows) % step
    if low > high:
        raise SchemaError("no integer lies within its bounds.", "Widen them.")
    if (high - low) // step >= MAX_RANGE:
        raise SchemaError(
            f"its range has more than {MAX_RANGE} integers.", "Narrow it, or list bands instead."
        )
    return range(low, high + 1, step)


def _check_allowed(options: list[Option], node: Node, types: set[str] | None) -> None:
    """Refuse a listed option that a keyword beside the list forbids: one of the two is a mistake."""
    if types is not None and node.get("nullable") is True:
        types = types | {"null"}
    bounds = {
        key: _step(node) if key == "multipleOf" else _number(node, key) for key in _TESTS if key in node
    }
    for option in options:
        value: Any = option.value
        kinds = _KINDS.get(type(value))
        if kinds is None:
            raise SchemaError(f"the option {show(value)} must be text, a number, true, false or null.")
        if type(value) is float and value.is_integer():
            kinds = _KINDS[int]
        broken = "type" if types is not None and types.isdisjoint(kinds) else None
        for key, bound in bounds.items():
            applies_to, holds = _TESTS[key]
            if bound is not None and applies_to in kinds and not holds(value, bound):
                broken = key
        if broken:
            raise SchemaError(f"the option {show(value)} breaks its own '{broken}'.", "Change one of them.")
