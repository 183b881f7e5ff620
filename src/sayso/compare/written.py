"""Asks a model to write a schema's answers as JSON, and judges what it wrote."""

import json
import re
from typing import Any, NamedTuple

from sayso.schema import Question, Schema, Tags, YesNo

_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL)


class Judgement(NamedTuple):
    parsed: bool
    problem: str | None
    values: dict[str, Any]


def writing_prompt(schema: Schema, text: str) -> str:
    lines = "".join(f"{_json(name)}: {_asked(question)}\n" for name, question in schema.items())
    return f"Read the text and answer with one JSON object that has these keys.\n\n{lines}\nText:\n{text}"


def writing_schema(schema: Schema) -> dict[str, Any]:
    return {
        "type": "object",
        "properties": {name: _allowed(question) for name, question in schema.items()},
        "required": list(schema),
        "additionalProperties": False,
    }


def judge(schema: Schema, text: str) -> Judgement:
    fenced = _FENCE.fullmatch(text.strip())
    try:
        data = json.loads(fenced[1].strip() if fenced else text, parse_constant=_refuse)
    except (ValueError, RecursionError) as error:
        return Judgement(False, f"not JSON: {error}", {})
    if not isinstance(data, dict):
        return Judgement(True, "not an object", {})
    values, problems = dict[str, Any](), []
    for name, question in schema.items():
        allowed = {_json(option.shown): option.value for option in question.options}
        if name not in data:
            problems.append(f"{name} is missing")
        elif isinstance(question, Tags):
            listed = set(map(_json, data[name])) if isinstance(data[name], list) else None
            if listed is not None and listed <= allowed.keys():
                values[name] = [value for text, value in allowed.items() if text in listed]
            else:
                problems.append(f"{name} cannot be {_json(data[name])}")
        elif (given := _json(data[name])) in allowed:
            values[name] = allowed[given]
        else:
            problems.append(f"{name} cannot be {given}")
    problems += [f"{name} is not a field" for name in data if name not in schema]
    return Judgement(True, "; ".join(problems) or None, values)


def written_value(question: Question, value: Any) -> Any:
    """An answer's value, as a model would write it."""
    shown = {option.value: option.shown for option in question.options}
    return [shown[each] for each in value] if isinstance(question, Tags) else shown[value]


def _allowed(question: Question) -> dict[str, Any]:
    one = {"enum": [option.shown for option in question.options]}
    if isinstance(question, Tags):
        return {"type": "array", "items": one, "maxItems": len(question.options)}
    return one


def _asked(question: Question) -> str:
    options = question.options[::-1] if isinstance(question, YesNo) else question.options
    listed = (_json(o.shown) + (f" ({o.description})" if o.description else "") for o in options)
    how_many = "A list of any" if isinstance(question, Tags) else "One"
    return f"{question.instructions} {how_many} of {', '.join(listed)}.".lstrip()


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not a JSON value")
