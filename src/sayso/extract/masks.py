"""The constraint that an open field is written under."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING

from sayso.extract.methods import find_tag
from sayso.generate.vocabulary import Vocabulary
from sayso.schema.errors import in_field
from sayso.schema.jsonschema.keywords import Node, descendants
from sayso.schema.jsonschema.merging import merged

if TYPE_CHECKING:
    from sayso.generate.grammars import GrammarConstraint


def grammar(vocabulary: Vocabulary, name: str, schemas: Sequence[Node]) -> "GrammarConstraint":
    """For a value that fits all of `schemas`."""
    schema = copy.deepcopy(merged({"allOf": list(schemas)}))
    for part in descendants(schema):
        # An allOf, which is how a reference is written out, would keep objects open.
        while "allOf" in part and (flat := merged(part)) != part:
            part.clear()
            part.update(flat)
        if "oneOf" in part and (tagged := find_tag([merged(variant) for variant in part["oneOf"]])):
            # pydantic does not require a tag that has a default, but only the tag keeps the variants apart.
            part["oneOf"] = [{"allOf": [variant, {"required": [tagged[0]]}]} for variant in part["oneOf"]]
    with in_field(name):
        return vocabulary.grammars.member(schema)
