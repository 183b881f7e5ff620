"""What OpenAI's protocols spell alike: content, which is text or a list of typed parts; roles; and usage."""

from typing import Any

from sayso.decide.states import state_text
from sayso.messages import show
from sayso.server.errors import invalid
from sayso.server.routing import Items
from sayso.server.shapes import TokenUsage

Parts = str | Items[dict[str, Any]]

_TEXT_KEYS = {"text": "text", "input_text": "text", "output_text": "text", "refusal": "refusal"}
_ROLES = ("user", "assistant", "system", "developer")


def token_usage(read: int, cached: int, written: int) -> TokenUsage:
    return {
        "input_tokens": read,
        "input_tokens_details": {"cached_tokens": cached, "cache_write_tokens": 0},
        "output_tokens": written,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": read + written,
    }


def item_role(item: dict[str, Any], index: int) -> str:
    if item.get("role") not in _ROLES:
        raise invalid("It is not a role.", f"Use one of {', '.join(_ROLES)}.", "input", index, "role")
    return str(item["role"])


def parts_text(content: object, *where: str | int) -> str:
    if isinstance(content, str):
        return content
    if not isinstance(content, list):
        raise invalid("It is not text.", "Give a string or a list of parts.", *where)
    return "\n".join(_part_text(part, *where, index) for index, part in enumerate(content))


def _part_text(part: object, *where: str | int) -> str:
    if not isinstance(part, dict) or not isinstance(kind := part.get("type"), str):
        raise invalid("It is not a part.", "Give an object with a 'type'.", *where)
    if kind == "input_json":
        if not isinstance(part.get("data"), dict | list):
            raise invalid("It is not JSON data.", "Give an object or an array.", *where, "data")
        return state_text(part["data"])
    if kind not in _TEXT_KEYS:
        cause = f"A part of type {show(kind)} is not supported."
        raise invalid(cause, "Send text or JSON.", *where, code="unsupported_value")
    if not isinstance(text := part.get(_TEXT_KEYS[kind]), str):
        raise invalid("It is not text.", "Give a string.", *where, _TEXT_KEYS[kind])
    return text
