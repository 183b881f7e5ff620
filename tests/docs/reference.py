"""Writes docs/reference/ from the docstrings, the commands' help and the OpenAPI document.

python -m tests.docs.reference
"""

import importlib
import json
import re

import griffe
import typer.main
from fastapi import FastAPI

from sayso.cli.flag_groups import ModelFlags, TableFlags
from sayso.cli.main import build_app
from sayso.server.app import ROUTES
from tests.docs.pages import ROOT

NOTICE = "<!-- Written by `make docs`. Edit the source, and not this file. -->"

PACKAGES = [
    "sayso",
    *(f"sayso.{n}" for n in ("schema", "tables", "label", "learn", "sql", "export", "compare", "runtime")),
]
"""Every name in their `__all__` is public."""

UNNAMED = [
    "generate.settings.SamplingKeywords",
    "generate.settings.GenerateKeywords",
    "chat.settings.ChatKeywords",
    "sql.asking.QueryKeywords",
    "decide.answers.TagsAnswer",
    "decide.answers.Decisions",
    "decide.answers.Timing",
    "runtime.driver.Usage",
    "runtime.stream.Stream",
    "generate.results.GenerationTiming",
    "generate.logprobs.TokenLogprob",
    "learn.evaluation.Evaluation",
    "learn.field_evaluation.FieldEvaluation",
    "learn.field_evaluation.MatchEvaluation",
    "learn.field_evaluation.TagsEvaluation",
    "learn.field_evaluation.Mistake",
    "learn.metrics.OptionFigures",
    "learn.summary.FitSummary",
    "learn.summary.FieldSummary",
    "learn.training.train.Trained",
]
"""Users pass these keywords and read these results, but never import them."""

INNER = {
    "Catalog": "quote_table",
    "Choice": "unnamed",
    "Column": "meanings several",
    "Decision": "by_question",
    "Evaluation": "records summary by_question",
    "FieldEvaluation": "from_dict",
    "FitSummary": "from_dict",
    "LabelSummary": "tags remarks bars add finish",
    "QueryConstraint": "max_tokens_to_check allowed advance fork can_end must_end trim revisions checked_by",
    "Request": "hidden_reads",
    "Row": "origin",
    "RuntimeInfo": "with_adapter check_adapter generates description",
    "SaysoError": "message within",
    "Schema": "tags with_tags notices",
    "Score": "unnamed",
    "Table": "unit headings delimiter arrow_schema style asides files of_documents inputs noting",
    "Tags": "unnamed names yes_nos",
    "TagsAnswer": "of",
    "ToolCall": "arguments_json",
    "Tree": "after",
    "Vocabulary": "drops_first_space ordinary basic bytes_of grammars",
    "YesNo": "unnamed",
}
"""Members that only sayso's own modules use."""

BUILT_BY_USERS = {
    *(
        "Choice",
        "YesNo",
        "Score",
        "Tags",
        "Option",
        "LogitsProcessor",
        "Schema",
        "ReadOptions",
        "Column",
        "Labeller",
    ),
    *("Checker", "QueryConstraint", "Result", "RuntimeInfo"),
}
"""Only these classes show their constructor."""

FLAG_GROUPS = {"Loading a model": ModelFlags, "Reading a table": TableFlags}


def prose(text):
    """Outside code, brackets and angles are text."""
    parts = re.split(r"(`[^`]*`)", text or "")
    return "".join(
        part if part.startswith("`") else re.sub(r"([\[\]])", r"\\\1", part).replace("<", "&lt;")
        for part in parts
    )


def one_line(text):
    return " ".join(text.split())


def table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(cell.replace("|", "\\|") for cell in line) + " |" for line in lines)


def described(member):
    text = member.docstring.value if member.docstring else ""
    words, prompt, example = text.partition(">>>")
    words = re.sub(r"docs/([\w-]+\.md)", r"[the guide](../\1)", prose(words))
    return f"{words}```text\n{prompt}{example}\n```" if example else words


def parameters(function, inner):
    shown = []
    for parameter in function.parameters:
        kind = parameter.kind.name
        if kind == "keyword_only" and not any(text.startswith("*") for text in shown):
            shown.append("*")
        stars = {"var_positional": "*", "var_keyword": "**"}.get(kind, "")
        if stars:
            keywords = re.fullmatch(r"Unpack\[(\w+)\]", str(parameter.annotation))
            shown.append(stars + (keywords[1] if keywords else parameter.name))
        elif parameter.name not in ("self", "cls", *inner):
            default = parameter.default
            if isinstance(default, griffe.ExprName) and default.name.isupper():  # a constant
                default = function.modules_collection[default.canonical_path].value
            shown.append(parameter.name + ("" if default is None else f"={default}"))
    return ", ".join(shown).removesuffix(", *")


def signature(name, function, inner=()):
    returns = "" if str(function.returns) in ("None", "Any") else f" -> {function.returns}"
    return f"{name}({parameters(function, inner)}){returns}"


def anchor(title):
    return f"[{title}](#{title.lower().replace(' ', '-')})"


def class_blocks(cls, listed):
    inner = INNER.get(cls.name, "").split()
    if cls.name in BUILT_BY_USERS:
        yield f"`{signature(cls.name, cls.all_members['__init__'], inner)}`"
    yield described(cls)
    bases = [base for base in cls.resolved_bases if base.path in listed]
    yield bases and f"It has the members of {' and '.join(anchor(base.name) for base in bases)}."
    told = {ancestor.path for base in bases for ancestor in [base, *base.mro()]}
    members = {}
    for owner in [*reversed(cls.mro()), cls]:
        members |= {} if owner.path in told else owner.members
    items, sections = [], []
    for name, member in members.items():
        if name.startswith("_") or name in inner:
            continue
        if member.is_function and cls.name == "Model":
            sections += [f"#### Model.{name}", f"`{signature(name, member)}`", described(member)]
        else:
            kind = "" if member.is_function or not member.annotation else f": {member.annotation}"
            shown = signature(name, member) if member.is_function else name + kind
            items.append(f"- `{shown}` {one_line(described(member))}".rstrip())
    yield from ["\n".join(items), *sections]


def python_blocks():
    package = griffe.load("sayso", search_paths=[ROOT / "src"], allow_inspection=False)
    sections, listed = {}, set()
    for name in PACKAGES:
        exported = sorted(importlib.import_module(name).__all__, key=lambda n: (n != "load", n != "Model"))
        members = (package.modules_collection[f"{name}.{each}"] for each in exported)
        found = (member.final_target if member.is_alias else member for member in members)
        sections[name] = [each for each in found if not each.is_module and each.path not in listed]
        listed |= {each.path for each in sections[name]}
    sections["Keywords and results"] = [package[path] for path in UNNAMED]
    listed |= {f"sayso.{path}" for path in UNNAMED}

    yield "# Python"
    yield (
        "What is listed here is public. Any other name may change in a release. The errors are also in `sayso.errors`, "
        f"and the questions in `sayso.schema`. The classes under {anchor('Keywords and results')} need no import."
    )
    for title, entries in sections.items():
        yield f"## {title}"
        for found in entries:
            yield f"### {found.name}"
            if found.is_class:
                yield from class_blocks(found, listed)
            elif found.is_function:
                yield from (f"`{signature(found.name, found)}`", described(found))
            else:
                is_type = str(found.annotation) == "TypeAlias"
                yield from (f"`{found.value if is_type else found.annotation}`", described(found))


def flag_row(flag):
    names = ", ".join(f"`{name}`" for name in [*flag.opts, *flag.secondary_opts])
    if flag.param_type_name == "argument":
        names = f"`{flag.metavar or flag.name.upper()}`"
    elif not flag.is_flag:
        names += f" {flag.metavar or flag.type.name.upper()}"
    has_default = flag.default not in (None, "", (), []) and not isinstance(flag.default, bool)
    ending = " Required." if flag.required else f" Default: {flag.default}." if has_default else ""
    return prose(names), one_line(prose(f"{flag.help or ''}{ending}"))


def command_blocks():
    commands = typer.main.get_command(build_app()).commands
    yield "# Commands"
    yield "Results go to standard output. An error is one line on standard error, with exit status 2."
    shared = {}
    for name, command in commands.items():
        flags = {flag.name: flag_row(flag) for flag in command.params if not getattr(flag, "hidden", False)}
        groups = []
        for title, group in FLAG_GROUPS.items():
            if group.__annotations__.keys() <= flags.keys():
                shared[title] = [flags.pop(flag) for flag in group.__annotations__]
                groups.append(anchor(title.lower()))
        yield from (f"## sayso {name}", prose(command.help))
        yield table(("Argument or flag", "Meaning"), flags.values())
        yield groups and f"It also takes the flags for {' and '.join(groups)}."
    for title, rows in shared.items():
        yield from (f"## {title}", table(("Flag", "Meaning"), rows))


def route_blocks():
    app = FastAPI()
    for module in ROUTES:
        app.include_router(module.router)
    document = app.openapi()

    def body(content):
        reference = content.get("content", {}).get("application/json", {}).get("schema", {}).get("$ref", "")
        return document["components"]["schemas"].get(reference.rpartition("/")[2], {})

    yield "# Routes"
    yield "A server has every type at `/openapi.json` and `/docs`. [Serving](../serving.md) has the errors and limits."
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            if operation["tags"] == ["Page"]:
                continue
            yield f"## {method.upper()} {path}"
            yield prose(f"{operation['summary']}. {operation['description']}")
            request, rows = body(operation.get("requestBody", {})), []
            for name, key in request.get("properties", {}).items():
                ending = " Required." if name in request.get("required", ()) else ""
                ending += f" Default: `{json.dumps(key['default'])}`." if "default" in key else ""
                rows.append((f"`{name}`", one_line(prose(key.get("description", "") + ending))))
            yield rows and table(("Parameter", "Meaning"), [row for row in rows if row[1]])
            others = [name for name, meaning in rows if not meaning]
            yield others and f"It also takes {', '.join(others)}."
            keys = body(operation["responses"]["200"]).get("properties")
            yield keys and f"The response has {', '.join(f'`{key}`' for key in keys)}."


PAGES = {"python.md": python_blocks, "commands.md": command_blocks, "routes.md": route_blocks}


def page_text(name):
    title, *blocks = filter(None, PAGES[name]())
    return "\n\n".join([title, NOTICE, *blocks]) + "\n"


if __name__ == "__main__":
    for name in PAGES:
        (ROOT / "docs/reference" / name).write_text(page_text(name), encoding="utf-8")
