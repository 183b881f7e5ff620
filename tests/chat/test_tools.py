import pydantic
import pytest

import sayso
from sayso.chat.tools import Offer
from tests.chat.talking import weather, weather_map

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
FLAT = {"name": "weather", "description": "The weather in a city.", "parameters": CITY}


class Weather(pydantic.BaseModel):
    """The weather in a city."""

    city: str


@pytest.mark.parametrize(
    "given", [weather, Weather, FLAT, FLAT | {"type": "function"}, {"type": "function", "function": FLAT}]
)
def test_every_notation_of_a_tool(given):
    (tool,) = Offer.of([given]).tools
    assert (tool.name.lower(), tool.description) == ("weather", "The weather in a city.")
    assert (tool.parameters["properties"]["city"]["type"], tool.parameters["required"]) == (
        "string",
        ["city"],
    )


MAP = {"type": "function", "name": "weather_map"}
NESTED = {"type": "function", "function": {"name": "weather_map"}}


@pytest.mark.parametrize(
    ("choice", "names", "required", "parallel"),
    [
        (None, ["weather", "weather_map"], False, True),
        ("required", ["weather", "weather_map"], True, True),
        ("none", [], False, True),
        *((named, ["weather_map"], True, False) for named in ("weather_map", MAP, NESTED)),
        ({"type": "allowed_tools", "mode": "auto", "tools": [MAP]}, ["weather_map"], False, True),
        (
            {"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [NESTED]}},
            ["weather_map"],
            True,
            True,
        ),
    ],
)
def test_every_tool_choice(choice, names, required, parallel):
    offer = Offer.of([weather, weather_map], choice)
    assert ([tool.name for tool in offer.tools], offer.required, offer.parallel) == (
        names,
        required,
        parallel,
    )


@pytest.mark.parametrize(
    ("keywords", "fault"),
    [
        ({"tools": weather}, "must be a list"),
        ({"tools": [weather, FLAT]}, "2 tools are called 'weather'"),
        ({"tools": [{"name": f"t{n}"} for n in range(129)]}, "limit is 128"),
        ({"tools": [{"name": 'a"b'}]}, r"tools\[0\]: .* cannot be a tool's name"),
        ({"tools": [{"type": "web_search"}]}, "not a function"),
        ({"tools": [{"name": "f", "input_schema": CITY}]}, "no key 'input_schema'"),
        ({"tools": [{"name": "f", "parameters": {"type": "string"}}]}, "of an object"),
        ({"tools": [weather, {"name": "f", "parameters": {"not": CITY}}]}, "Tool 'f': .*'not'"),
        ({"tools": [weather], "tool_choice": "wether"}, "'wether', which is not among"),
        ({"tools": [weather], "tool_choice": {"type": "allowed_tools"}}, "allowed_tools needs"),
        ({"tool_choice": "required"}, "no tools"),
        ({"mode": "fast"}, "no mode 'fast'"),
        ({"mode": "extract"}, "needs a JSON Schema"),
        ({"mode": "extract", "json_schema": CITY, "logprobs": 0}, "cannot honour logprobs"),
        ({"beams": 2}, "no setting 'beams'"),
    ],
)
def test_bad_settings_are_refused_by_the_call(tiny_model, keywords, fault):
    with pytest.raises(sayso.SaysoError, match=fault):
        tiny_model.stream_chat("Hi", **keywords)
