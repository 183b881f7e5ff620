"""How many real JSON Schemas `generate` takes, of those that bare llguidance does, and whether its output validates.

    python benchmarks/schemas.py MODEL [FOLDER ...] [--half dev|test] [--most N]

MODEL gives only its tokenizer: outputs are sampled with random logits. The schemas are the JSON files under each
FOLDER (default: site-packages), the pydantic models of some installed packages, and pydantic's own types. A hash
puts each in one half. Fix faults on the dev half only.
"""

import argparse
import contextlib
import datetime
import decimal
import enum
import hashlib
import importlib
import ipaddress
import json
import sysconfig
import uuid
import warnings
from collections import Counter
from pathlib import Path

import jsonschema
import numpy as np
import pydantic
import pydantic.networks
import pydantic.types
from llguidance import LLMatcher

import sayso
from sayso.generate.json_schema import output_schema, schema_text
from sayso.schema.jsonschema.normalise import KeywordWarning

PACKAGES = [
    "openai.types",
    "openai.types.responses",
    "fastapi.openapi.models",
    "ray.dashboard.modules.job.pydantic_models",
]
Colour, Team = (
    enum.Enum("Colour", {"RED": "red", "BLUE": "blue"}),
    enum.Enum("Team", "BILLING SHIPPING LOGIN"),
)
TYPES = [
    *(
        set[str],
        frozenset[int],
        dict[Colour, int],
        dict[str, float],
        tuple[int, str],
        list[Team],
        bytes,
        complex,
    ),
    *(decimal.Decimal, uuid.UUID, Path, ipaddress.IPv4Address, ipaddress.IPv6Network),
    *(datetime.date, datetime.datetime, datetime.time, datetime.timedelta),
    *(
        getattr(pydantic, name)
        for name in (*pydantic.types.__all__, *pydantic.networks.__all__)
        if name[0].isupper() and name in pydantic.__all__
    ),
]
MAX_TOKENS = 400


def schema_files(folder):
    for path in sorted(Path(folder).rglob("*.json")):
        with contextlib.suppress(ValueError, OSError):
            if b'"$schema"' in (data := path.read_bytes()) or "schema" in path.name.lower():
                document = json.loads(data)
                if isinstance(document, dict) and document.keys() & {"properties", "anyOf", "oneOf", "$ref"}:
                    yield path.name, document
                    # Each definition is a schema that someone wrote too, and few whole files suit llguidance.
                    for key in document.keys() & {"$defs", "definitions"}:
                        for name in document[key]:
                            shared = {k: document[k] for k in (key, "$schema") if k in document}
                            yield f"{path.name}#{name}", shared | {"$ref": f"#/{key}/{name}"}


def pydantic_schemas(kinds):
    for kind in kinds:
        with contextlib.suppress(Exception):  # it is no type, or has no JSON Schema
            yield str(kind), pydantic.TypeAdapter(kind).json_schema()


def package_models():
    for name in PACKAGES:
        with contextlib.suppress(ImportError):
            members = vars(importlib.import_module(name)).values()
            yield from (
                kind for kind in members if isinstance(kind, type) and issubclass(kind, pydantic.BaseModel)
            )


def digest(name):
    return hashlib.sha256(name.encode()).digest()


def sample(vocabulary, schema, random):
    """A finished text, or None. Quotes and closing brackets grow likelier as it goes, so that it ends."""
    constraint, tokens = vocabulary.grammars.named(schema), []
    everything = np.flatnonzero(vocabulary.ordinary)
    closing = np.array([piece in (b'"', b"]", b"}") for piece in vocabulary.pieces])
    while len(tokens) < MAX_TOKENS:
        allowed = everything[constraint.allowed(everything)]
        if constraint.can_end() and (not len(allowed) or random.random() < 0.3):
            return output_schema(schema_text(schema)).finish(vocabulary.decode(tokens))
        if not len(allowed):
            raise sayso.SaysoError("No token is allowed.")
        ends = allowed[closing[allowed]]
        tokens.append(
            int(random.choice(ends if len(ends) and random.random() < 0.2 + len(tokens) / 200 else allowed))
        )
        constraint.advance(tokens[-1])
    return None


def outcome(vocabulary, schema, random):
    """What became of one schema, and any detail."""
    if LLMatcher.validate_grammar(json.dumps({"grammars": [{"json_schema": schema}]})):
        return "refused by llguidance", ""
    try:
        vocabulary.grammars.named(schema)
    except sayso.SaysoError as error:
        return "refused", error.cause
    try:
        text = sample(vocabulary, schema, random)
    except sayso.SaysoError as error:
        return "error while writing", error.cause
    if text is None:
        return "cut", ""
    validator = jsonschema.validators.validator_for(schema, jsonschema.Draft202012Validator)
    fault = next(
        validator(schema, format_checker=validator.FORMAT_CHECKER).iter_errors(json.loads(text)), None
    )
    return ("valid", "") if fault is None else ("invalid", fault.message)


def measure(vocabulary, schemas):
    counts, random = Counter(), np.random.default_rng(0)
    for name, schema in schemas:
        result, detail = outcome(vocabulary, schema, random)
        counts[result] += 1
        if detail:
            print(f"{result}: {name}: {detail[:200]}", flush=True)
    return counts


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model")
    parser.add_argument("folders", nargs="*", default=[sysconfig.get_path("purelib")])
    parser.add_argument("--half", choices=["dev", "test"], default="test")
    parser.add_argument("--most", type=int, help="of each source")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", KeywordWarning)
    vocabulary = sayso.Vocabulary.of(arguments.model)
    sources = {
        "files": [found for folder in arguments.folders for found in schema_files(folder)],
        "models": pydantic_schemas(package_models()),
        "types": pydantic_schemas(TYPES),
    }
    for source, schemas in sources.items():
        half = [pair for pair in schemas if digest(pair[0])[-1] % 2 == (arguments.half == "test")]
        counts = measure(vocabulary, sorted(half, key=lambda pair: digest(pair[0]))[: arguments.most])
        taken = counts.total() - counts["refused by llguidance"]
        print(
            f"{source}: takes {taken - counts['refused']} of llguidance's {taken}. {dict(counts)}", flush=True
        )


if __name__ == "__main__":
    main()
