"""The tools that a reply may call, read from any notation."""

import inspect
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sayso.errors import SaysoError, SchemaError
from sayso.generate.json_schema import schema_text
from sayso.messages import show, show_all
from sayso.schema.jsonschema.keywords import Node
from sayso.schema.jsonschema.pydantic_export import pydantic_document

MAX_TOOLS = 128

_NAME = re.compile(r"[\w.:/\[\]-]{1,128}")  # templates put a name into JSON as it is


@dataclass(frozen=True, eq=False)
class Tool:
    name: str
    description: str
    parameters: Node
    """A JSON Schema of an object."""

    def to_dict(self) -> dict[str, Any]:
        """As chat templates take it."""
        return {"type": "function", "function": dict(vars(self))}


@dataclass(frozen=True)
class Offer:
    """The tools that a reply may call, and whether it must call one."""

    tools: Sequence[Tool] = ()
    required: bool = False
    parallel: bool = True

    @classmethod
    def of(cls, given: Sequence[Any] | None, choice: Any = None, parallel: bool = True) -> "Offer":
        """`choice` is a tool's name, or any `tool_choice` of OpenAI's two APIs."""
        tools = _read_tools(given or [])

        def named(wanted: Any) -> Tool:
            name = _inner(wanted, "function").get("name") if isinstance(wanted, Mapping) else wanted
            if not isinstance(name, str) or name not in tools:
                known = f", or one of {show_all(list(tools))}" if tools else ""
                raise SaysoError(
                    f"tool_choice asks for {show(name or wanted)}, which is not among the tools.",
                    f"Give 'auto', 'none' or 'required'{known}.",
                )
            return tools[name]

        if isinstance(choice, Mapping) and choice.get("type") == "allowed_tools":
            allowed = _inner(choice, "allowed_tools")
            choice, listed = allowed.get("mode"), allowed.get("tools")
            if choice not in ("auto", "required") or not isinstance(listed, list):
                raise SaysoError(
                    "allowed_tools needs a list of 'tools', and 'auto' or 'required' as its 'mode'."
                )
            tools = {tool.name: tool for tool in map(named, listed)}
        if choice == "none":
            return cls()
        if choice not in (None, "auto", "required"):
            return cls([named(choice)], required=True, parallel=False)
        if choice == "required" and not tools:
            raise SaysoError("tool_choice requires a call, and there are no tools.", "Give at least one.")
        return cls(list(tools.values()), choice == "required", parallel)

    @property
    def forced(self) -> Tool | None:
        return self.tools[0] if self.required and len(self.tools) == 1 else None


def _read_tools(given: Sequence[Any]) -> dict[str, Tool]:
    if isinstance(given, str) or not isinstance(given, Sequence):
        raise SaysoError(f"tools must be a list, not {show(given)}.")
    if len(given) > MAX_TOOLS:
        raise SaysoError(f"There are {len(given):,} tools, and the limit is {MAX_TOOLS}.", "Offer fewer.")
    tools = []
    for index, tool in enumerate(given):
        try:
            tools.append(_read_tool(tool))
        except SaysoError as error:
            raise error.within(f"tools[{index}]") from None
    for name, uses in Counter(tool.name for tool in tools).items():
        if uses > 1:
            raise SaysoError(f"{uses} tools are called {show(name)}.", "Give each its own name.")
    return {tool.name: tool for tool in tools}


def _read_tool(given: Any) -> Tool:
    if callable(given):
        parameters = pydantic_document(given)
        described = parameters.pop("description", None) if isinstance(given, type) else inspect.getdoc(given)
        given = {"name": getattr(given, "__name__", None), "description": described, "parameters": parameters}
    if not isinstance(given, Mapping) or given.get("type", "function") != "function":
        raise SaysoError(
            f"{show(given)} is not a function.",
            "Give a Python function, a pydantic class, or a dict of name, description and parameters.",
        )
    function = _inner(given, "function")
    if unknown := function.keys() - {"type", "name", "description", "parameters", "strict"}:
        raise SaysoError(
            f"A tool has no key {show(min(unknown, key=str))}.", "Its schema goes in 'parameters'."
        )
    name, description = function.get("name"), function.get("description") or ""
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise SaysoError(f"{show(name)} cannot be a tool's name.", "Use up to 128 letters, digits, _ and -.")
    if not isinstance(description, str):
        raise SaysoError("Its description is not text.", "Give a string.")
    parameters = function.get("parameters") or {"properties": {}}
    if not isinstance(parameters, Mapping) or parameters.get("type", "object") != "object":
        raise SchemaError(
            "Its parameters are not the JSON Schema of an object.", "List them under 'properties'."
        )
    schema_text(parameters)  # it must be JSON
    return Tool(name, description, {"type": "object", **parameters})


def _inner(given: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    """Chat completions nest under a key what responses leave flat."""
    inner = given.get(key)
    return inner if isinstance(inner, Mapping) else given
