"""One schema, and a model that answers it, for the commands and the server."""

from tests.extract.reciting import BOOLEAN, obj, text

SCHEMA = obj(
    ["phone"],
    name=text(**{"x-verbatim": True}),
    phone=text(),
    order=obj(total={"type": "number", "minimum": 0}, paid=BOOLEAN, refund=BOOLEAN)
    | {"if": {"properties": {"refund": {"const": True}}}, "then": {"properties": {"paid": {"const": True}}}},
    tags={"type": "array", "items": {"enum": ["late", "gift"]}},
)
WISHES = {
    '"name":': '"Ann"',
    '"phone":': {"null": 0.8, '"555"': 0.2},
    '"total":': "12.5",
    '"paid":': {"true": 0.4, "false": 0.6},
    '"refund":': {"true": 0.9, "false": 0.1},
    '"late":': {"true": 0.8, "false": 0.2},
    '"gift":': {"true": 0.1, "false": 0.9},
}
STATE = "🙂 <b>Ann</b> paid 12.5."
VALUES = {"name": "Ann", "order": {"total": 12.5, "paid": True, "refund": True}, "tags": ["late"]}
