"""The words that the model reads around a state when it extracts. docs/extracting.md has the reasons."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, zip_longest
from typing import Any

from sayso.checkpoint.chat import Message
from sayso.decide.prompt import canonical_options, option_literal
from sayso.extract.fields import Field, Labels, Open, Path, Record, Variable
from sayso.extract.form import Form
from sayso.extract.presence import ABSENT
from sayso.schema import YesNo
from sayso.schema.jsonschema.keywords import Part
from sayso.schema.jsonschema.merging import listed_values, merged, types, without_null
from sayso.schema.jsonschema.repairs import named_values

_TASK = (
    f'Extract the fields from the text, in JSON. Never guess: answer "{ABSENT}" or false unless the text clearly '
    "says it."
)
_UNRELATED = "We talked about it on the way home."
_FEW_OPTIONS = 40  # past this, only options that have a description are shown
_MOST_EXAMPLES = 40  # of absence, and of labels
_SHAPE_DEPTH = 4


class FormPrompt:
    """A form's system prompt and examples, which are cached, and its fields' cues, which are run for every state."""

    def __init__(self, form: Form) -> None:
        self._form = form
        self._fields = sorted(form.fields, key=lambda field: (field.path, field.key))
        uses = Counter(path[-1] for path in {field.path for field in form.fields} if path)
        # A field that has a description and a key of its own is cued by that key alone, which is shorter.
        self._short = {
            f.path: f.path[-1:]
            for f in form.fields
            if f.path and uses[f.path[-1]] == 1 and "description" in f.schema
        }

    def cue(
        self, field: Field, variable: Variable | None = None, known: Iterable[tuple[Path, Any]] = ()
    ) -> str:
        """What the field's value, or the variable's, follows."""
        seen = [(self._short.get(path, path), value) for path, value in (*field.tags, *known)]
        return _opened(self._keys(field, variable), seen)

    def messages(self) -> list[Message]:
        root = self._form.root
        if isinstance(root, Open):
            task = f"Extract this from the text, as JSON. {root.instructions}".rstrip()
            return [{"role": "system", "content": f"{task}\n{_shape(root.schema)}"}]
        lines = dict.fromkeys(line for field in self._fields for line in self._lines(field))
        messages: list[Message] = [{"role": "system", "content": "\n".join([_TASK, *lines])}]
        examples = [*self._option_examples(), *islice(self._absences(), _MOST_EXAMPLES)]
        for text, answer in dict.fromkeys([*examples, *islice(self._labels(), _MOST_EXAMPLES)]):
            messages += [{"role": "user", "content": text}, {"role": "assistant", "content": answer}]
        return messages

    def _keys(self, field: Field, variable: Variable | None = None) -> Path:
        path = field.path if variable is None else variable.path
        return self._short.get(path) or self._short.get(field.path, field.path) + path[len(field.path) :]

    def _lines(self, field: Field) -> Iterator[str]:
        name = ".".join(self._keys(field))
        if isinstance(field, Open):
            shape = f" ({_shape(field.schema)})" if types(field.schema) & {"array", "object"} else ""
            yield f"{name}: {field.instructions}{shape}"
        elif isinstance(field, Labels):
            yield f"{name}: {field.instructions}"
            for label in sorted(field.labels, key=lambda label: label.name):
                if isinstance(label.question, YesNo) and label.question.yes:
                    yield f"{name}.{label.path[-1]}: {label.question.yes}"
        elif isinstance(field, Record):
            if field.presence or "description" in field.schema:
                yield f"{name}: {field.instructions}" if name else field.instructions
        else:
            yield from (
                f"{'.'.join(self._keys(field, v))}: {v.question.instructions}" for v in field.questions
            )

    def _option_examples(self) -> Iterator[tuple[str, str]]:
        """Each option as a worked example, since a small model copies from a list. Bare ones share examples."""
        bare: list[list[tuple[Path, str]]] = []
        for field in self._fields:
            for variable in field.questions if not isinstance(field, Labels) else ():
                keys, options = self._keys(field, variable), canonical_options(variable.question)
                shown = [(o, json.loads(text)) for o, text in zip(options, literals(variable), strict=True)]
                if any(option.description for option in options):
                    for option, value in shown:
                        if option.description or len(options) <= _FEW_OPTIONS:
                            yield option.description or str(value), _object([(keys, value)])
                elif 1 < len(options) <= _FEW_OPTIONS:
                    bare.append([(keys, v) for o, v in shown if isinstance(v, str) and o.value is not None])
        for row in zip_longest(*bare):
            pairs = [pair for pair in row if pair]
            yield ", ".join(text for _, text in pairs), _object(pairs)

    def _absences(self) -> Iterator[tuple[str, str]]:
        """Each field that can be absent or false, being so."""
        for field in self._fields:
            asked = (
                field.variables[:1] if field.presence and not isinstance(field, Labels) else field.variables
            )
            for variable in sorted(asked, key=lambda v: v.name):
                if variable.kind == "presence" or None in variable.states:
                    answer = ABSENT if variable.kind == "presence" or ABSENT not in variable.states else None
                    yield _UNRELATED, _object([(self._keys(field, variable), answer)])
                elif isinstance(variable.question, YesNo):
                    yield _UNRELATED, _object([(self._keys(field, variable), False)])

    def _labels(self) -> Iterator[tuple[str, str]]:
        """Each label applying. Shown only where they do not, labels are never chosen."""
        for field in self._fields:
            for label in (
                sorted(field.labels, key=lambda label: label.name) if isinstance(field, Labels) else ()
            ):
                yield label.path[-1], _object([(self._keys(field, label), True)])


def literals(variable: Variable) -> list[str]:
    """The options in JSON, in canonical order. Null is spelled as any absent value is, if that is no option."""
    spelled = list(map(option_literal, canonical_options(variable.question)))
    return (
        spelled
        if _json(ABSENT) in spelled
        else [_json(ABSENT) if text == "null" else text for text in spelled]
    )


def _object(pairs: list[tuple[Path, Any]]) -> str:
    *known, (path, value) = pairs
    return f"{_opened(path, known)} {_json(value)}{'}' * len(path)}"


def _opened(path: Path, known: Iterable[tuple[Path, Any]]) -> str:
    """A JSON object, up to the colon after the last key of `path`, that begins with the `known` values."""
    inside: dict[str, Any] = {}
    for place, value in sorted(known, key=lambda pair: len(pair[0])):
        parent = inside
        for key in place[:-1]:
            parent[key] = dict(parent[key]) if isinstance(parent.get(key), dict) else {}
            parent = parent[key]
        parent[place[-1]] = value
    opened = []
    for key in path:
        before = "".join(
            f"{_json(other)}: {_json(value)}, " for other, value in inside.items() if other != key
        )
        opened.append(f"{{{before}{_json(key)}:")
        inside = inside[key] if isinstance(inside.get(key), dict) else {}
    return " ".join(opened)


def _shape(part: Part, depth: int = 0) -> str:
    """A written value's form in few tokens, such as [{"name": string, "price": number}, ...]."""
    node, nullable = without_null(merged(part))
    variants = [*node.get("anyOf", []), *node.get("oneOf", [])]
    if (values := [*named_values(node)] or listed_values(node)) is not None:
        shape, nullable = (
            " or ".join(map(_json, values)) if len(values) <= _FEW_OPTIONS else "one of many",
            False,
        )
    elif "properties" in node and depth < _SHAPE_DEPTH:
        inner = (
            f"{_json(key)}: {_shape(p, depth + 1)}" for key, p in node["properties"].items() if p is not False
        )
        shape = f"{{{', '.join(inner)}}}"
    elif "array" in types(node) and ("items" in node or "prefixItems" in node) and depth < _SHAPE_DEPTH:
        items = [_shape(item, depth + 1) for item in node.get("prefixItems", [])]
        items += [_shape(node["items"], depth + 1), "..."] if isinstance(node.get("items"), dict) else []
        shape = f"[{', '.join(items)}]"
    elif variants:
        shape = " or ".join(_shape(variant, depth) for variant in variants)
    else:
        named = node.get("format") or node.get("type", "anything")
        shape = named if isinstance(named, str) else " or ".join(named)
    note = f" ({node['description']})" if depth and node.get("description") else ""
    return f"{shape} or null{note}" if nullable else shape + note


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
