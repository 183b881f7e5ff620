"""Splitting an inlined JSON Schema into the fields that are decided and those that are written."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any, cast

from sayso.decide.answers import option_texts
from sayso.errors import SchemaError
from sayso.extract.fields import (
    MISSING,
    ROOT_NAME,
    Closed,
    Field,
    Labels,
    Open,
    Path,
    Record,
    Union,
    Variable,
    presence_question,
)
from sayso.extract.logic import Demand, Formula, all_of, atoms, implies, negate, satisfiable
from sayso.extract.methods import UNIONS, find_tag, read_slot, variant_names, variant_nodes
from sayso.extract.rules import CONDITIONS, UnsplittableError, fits, value_fits
from sayso.messages import show
from sayso.schema import Choice, Option, Question, Schema, Tags, Value, to_json_schema
from sayso.schema.errors import FieldError, in_field
from sayso.schema.jsonschema.keywords import AFTER, NAMES, NOTES, VERBATIM, Node, Part, descendants
from sayso.schema.jsonschema.merging import listed_values, merged, types, without_null
from sayso.schema.jsonschema.options import (
    as_written,
    field_instructions,
    make_question,
    may_repeat,
    read_options,
)
from sayso.schema.jsonschema.validation import judge
from sayso.schema.question_dicts import words
from sayso.schema.questions import SCALARS

_OPTION_KEYWORDS = {
    *("type", "enum", "const", "title", "description", "minLength", "maxLength", NAMES),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
}
_MOST_COMPARISONS = 20_000  # of a oneOf's variants with each other's parts


@dataclass(frozen=True)
class _Place:
    """Where a field stands, and what it takes from the fields around it."""

    path: Path = ()
    key: str = ""
    instructions: str = ""
    tags: tuple[tuple[Path, Value], ...] = ()
    verbatim: bool | None = None
    context: str = ""  # the objects that it is in, if its own words do not tell it from a field in another

    def basics(self, schema: Node) -> dict[str, Any]:
        shared = {"path": self.path, "instructions": self.context + self.instructions, "tags": self.tags}
        return {**shared, "key": self.name, "schema": schema, "context": self.context}

    @property
    def name(self) -> str:
        return self.key if self.path or self.key else ROOT_NAME


def split(schema: Node) -> Field:
    node = merged(schema)
    place = _Place(instructions=node.get("description", ""))
    return _value(without_null(node)[0], place)


def closed_field(name: str, question: Question) -> Closed | Labels:
    if isinstance(question, Tags):
        place = _Place((name,), name, question.instructions)
        return _tags_field(question, to_json_schema(Schema({name: question}))["properties"][name], place)
    variable = _variable(name, "option", question, (name,))
    return Closed(path=(name,), key=name, instructions=question.instructions, variable=variable)


def _variable(name: str, kind: Any, question: Question, path: Path) -> Variable:
    return Variable(name, kind, question, tuple(option.value for option in question.options), path)


def _field(part: Part, place: _Place, optional: bool) -> Field:
    node = merged(part)
    if (options := _options(node, place)) is not None:
        field: Field = _closed(node, place, *options)
        assert isinstance(field, Closed)
        nullable = False
        if optional and None in field.variable.states:  # null already says that it is absent
            field.variable = replace(field.variable, states=(*field.variable.states, MISSING))
            optional = False
    else:
        node, nullable = without_null(node)
        field = _value(node, place)
    if optional or nullable:
        question = presence_question(place.instructions)
        states = (True, *([None] if nullable else []), *([MISSING] if optional else []))
        field.presence = Variable(f"{place.name}?", "presence", question, states, place.path)
    return field


def _value(node: Node, place: _Place) -> Field:
    if not isinstance(node.get(VERBATIM, False), bool):
        raise FieldError(place.name, f"'{VERBATIM}' must be true or false.")
    place = replace(place, verbatim=node.get(VERBATIM, place.verbatim))
    kinds = types(node) - {"null"}
    unions = [key for key in UNIONS if key in node]
    try:
        if "properties" in node and "object" in kinds and (kinds == {"object"} or "type" not in node):
            field: Field = _record(node, place)
        elif len(unions) == 1 and any(map(_has_fields, node[unions[0]])):
            field = _union(node, unions[0], place)
        elif place.path and kinds == {"array"} and (labels := _labels(node, place)):
            field = labels
        elif kinds == {"object"} or not place.path:
            raise UnsplittableError("lists no 'properties'" if kinds == {"object"} else "is not an object")
        else:
            field = _open(node, place)
    except UnsplittableError as reason:
        if keyword := next((key for part in descendants(node) for key in CONDITIONS if key in part), None):
            raise FieldError(
                place.name,
                f"its '{keyword}' cannot be honoured, since it {reason.clause}.",
                "Rules work between closed fields, and on whether a field is there.",
            ) from None
        field = _open(node, place, reason.clause)
    if node.get(VERBATIM) and not any(
        slot.is_pointed for each in field.walk() if isinstance(each, Open) for slot in each.slot.walk()
    ):
        raise FieldError(place.name, f"'{VERBATIM}' is for open text, and it has none.", "Remove it.")
    return field


def _options(node: Node, place: _Place) -> tuple[list[Option], bool] | None:
    """None if the field is open."""
    try:
        options, ordered = read_options(_listing(node))
    except SchemaError as error:
        values = listed_values(node)
        if values is None or not all(isinstance(value, SCALARS) for value in values):
            return None
        raise FieldError(place.name, error.cause, error.fix) from None
    allows = judge(node)
    options = [option for option in options if allows(option.value)]
    if not options:
        raise FieldError(place.name, "no value satisfies all of its keywords.", "Loosen one.")
    return options, ordered


def _listing(node: Node) -> Node:
    """The keywords that list options. The others only rule some out."""
    kept = {key: value for key, value in node.items() if key in _OPTION_KEYWORDS}
    if "const" in node:
        kept.pop("enum", None)
    union = next((key for key in UNIONS if key in node), None)
    if union and listed_values(node) is None:
        kept[union] = [_listing(merged(part)) for part in node[union]]
    return kept


def _closed(node: Node, place: _Place, options: list[Option], ordered: bool) -> Closed:
    if any(part.get(VERBATIM) for part in descendants(node)):
        raise FieldError(
            place.name, f"'{VERBATIM}' is for open text, and this field is closed.", "Remove it."
        )
    node = next(({AFTER: part[AFTER]} for part in descendants(node) if AFTER in part), {}) | node
    question = as_written(node, make_question(place.instructions, options, ordered))
    return Closed(**place.basics(node), variable=_variable(place.name, "option", question, place.path))


def _labels(node: Node, place: _Place) -> Labels | None:
    items = merged(node.get("items", True))
    found = None if "prefixItems" in node or node.get("items") is False else _options(items, place)
    if found is None or may_repeat(node, *found):
        return None
    if mark := _mark(items):
        raise FieldError(place.name, f"'{mark}' cannot be honoured on an array's options.", "Remove it.")
    field = _tags_field(cast(Tags, as_written(node, Tags(place.instructions, found[0]))), node, place)
    field.rule = _checked(value_fits(field, node), node, place)
    return field


def _tags_field(tags: Tags, node: Node, place: _Place) -> Labels:
    texts = option_texts([option.shown for option in tags.options])
    labels = [
        _variable(name, "label", question, (*place.path, text))
        for (name, question), text in zip(tags.yes_nos(place.name).items(), texts, strict=True)
    ]
    return Labels(**place.basics(node), options=tags.options, labels=labels, question=tags)


def _mark(part: Part) -> str | None:
    """One of sayso's own keywords, if any stands within."""
    return next((key for node in descendants(part) for key in (AFTER, VERBATIM) if node.get(key)), None)


def _open(node: Node, place: _Place, unsplit: str | None = None) -> Open:
    if any(AFTER in part for part in descendants({key: v for key, v in node.items() if key != AFTER})):
        raise FieldError(place.name, f"'{AFTER}' cannot be honoured within a value that is written whole.")
    with in_field(place.name):
        slot = read_slot(node, place.path[-1] if place.path else "", place.instructions, place.verbatim)
    marked = bool(place.verbatim or any(part.get(VERBATIM) for part in descendants(node)))
    unsplit = unsplit if slot.method == "written" else None
    return Open(**place.basics(node), slot=slot, verbatim=marked, unsplit=unsplit)


def _record(node: Node, place: _Place) -> Record:
    others = node.get("additionalProperties", True)
    if isinstance(others, dict) and others.keys() - NOTES:
        raise UnsplittableError("has 'additionalProperties' of a given shape")
    listed = dict(node["properties"])
    for name, parts in _named_by_rules(node).items():
        if name in listed and (mark := _mark({"allOf": parts})):
            fault = f"'{mark}' cannot be honoured within a rule."
            raise FieldError(".".join((*place.path, name)), fault, "Move it to the field's own schema.")
        if others is not False:
            listed.setdefault(name, {"anyOf": parts} if len(parts) > 1 else parts[0] if parts else {})
    listed = {name: {} if part is True else part for name, part in listed.items() if part is not False}
    if others is not False and (not listed or node.get("minProperties", 0) > len(listed)):
        raise UnsplittableError("needs keys that it does not list")
    inherited = {name: without_null(merged(part))[0].get("description") for name, part in listed.items()}
    uses, required = Counter(inherited.values()), set(node.get("required", []))
    fields = {}
    for name, part in listed.items():
        instructions = field_instructions(name, part, inherited[name], uses[inherited[name]] > 1)
        key = f"{place.key}.{name}" if place.key else name
        described = isinstance(part, dict) and "description" in part
        context = "" if described else "".join(f"{words(outer)}: " for outer in place.path)
        inner = replace(place, path=(*place.path, name), key=key, instructions=instructions, context=context)
        fields[name] = _field(part, inner, name not in required)
    record = Record(**place.basics(node), fields=fields)
    rules = {key: value for key, value in node.items() if key not in ("properties", "additionalProperties")}
    record.rule = _checked(value_fits(record, rules), node, place)
    return record


def _named_by_rules(node: Node) -> dict[str, list[Part]]:
    """The keys that an object's rules may call for, with the schemas that they give for them."""
    named: dict[str, list[Part]] = {name: [] for name in node.get("required", [])}
    for needed in node.get("dependentRequired", {}).values():
        named |= {name: [] for name in needed}
    parts = [
        *(node[key] for key in ("then", "else") if key in node),
        *node.get("dependentSchemas", {}).values(),
    ]
    for part in (*parts, *(part for key in ("allOf", *UNIONS) for part in node.get(key, []))):
        inner = merged(part)
        for name, schemas in _named_by_rules(inner).items():
            named.setdefault(name, []).extend(schemas)
        for name, schema in inner.get("properties", {}).items():
            if schema is not False:
                named.setdefault(name, []).append(schema)
    return named


def _checked(rule: Formula, node: Node, place: _Place) -> Formula:
    for atom in atoms(rule):
        if isinstance(atom, Demand) and atom.negated:
            raise UnsplittableError(
                f"has a rule that tests the value of the open field {show(atom.field.name)}"
            )
    if not satisfiable(rule):
        counts = ("minItems", "maxItems", "contains", "minProperties", "maxProperties", "required")
        named = [key for key in (*CONDITIONS, "allOf", *UNIONS, *counts) if key in node]
        fault = f"no combination of answers satisfies its rules ({', '.join(named)})."
        if place.path:
            raise FieldError(place.name, fault, "Loosen one.")
        raise SchemaError(f"In the JSON Schema, {fault}", "Loosen one.")
    return rule


def _has_fields(part: Part) -> bool:
    node = merged(part)
    return "properties" in node or any(_has_fields(inner) for key in UNIONS for inner in node.get(key, []))


def _union(node: Node, keyword: str, place: _Place) -> Union:
    nodes = variant_nodes(node, keyword)
    tag, names = find_tag(nodes) or (None, variant_names(nodes))
    variants = []
    for inner, name in zip(nodes, names, strict=True):
        own = replace(place, key=f"{place.key}({name})")
        if tag is not None:
            inner["required"] = [*inner.get("required", []), tag]
            own = replace(own, tags=(*place.tags, ((*place.path, tag), name)))
        options = _options(inner, own) if place.path else None
        variants.append(_value(inner, own) if options is None else _closed(inner, own, *options))
    described = [Option(name, inner.get("description")) for name, inner in zip(names, nodes, strict=True)]
    question = Choice(place.instructions or "Which kind is it?", described)
    variable = _variable(f"{place.name}()", "variant", question, (*place.path, tag or "kind"))
    union = Union(**place.basics(node), variable=variable, variants=variants)
    if keyword == "oneOf" and tag is None:
        if len(variants) * sum(1 for _ in descendants(node)) > _MOST_COMPARISONS:
            fault = "its 'oneOf' is too large to keep the variants apart."
            raise FieldError(place.name, fault, "Give each a constant tag, or use anyOf.")
        apart = (
            implies(union.picks(index), negate(fits(variant, other)))
            for index, variant in enumerate(variants)
            for position, other in enumerate(node[keyword])
            if position != index
        )
        union.rule = _checked(all_of(*apart), node, place)
    return union
