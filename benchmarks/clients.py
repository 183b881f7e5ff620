"""What a chat client gets: the right tool, the right way to a typed answer, and `parse` against `extract`.

All requests and their answers are model-written. Wordings are tuned with --split dev, which has other tools.
"""

import argparse
import contextlib
import json
import statistics
from collections import Counter
from typing import Annotated, Any

import extract
import jsonschema
import openai
import peers
import pydantic
import serve

import sayso
from sayso.chat.choosing import choose_tool
from sayso.chat.conversation import Conversation
from sayso.chat.intent import asks_about_text
from sayso.chat.tools import Offer
from sayso.generate.prompts import prompt_tokens


def rows(args, folder, suffix="", most=None):
    lines = (args.workloads / folder / f"{args.split}{suffix}.jsonl").read_text(encoding="utf-8").splitlines()
    return list(map(json.loads, lines[:most]))


def report(title, pairs):
    """`pairs` has what was wanted and what was chosen."""
    print(f"{title}: right on {sum(wanted == got for wanted, got in pairs)} of {len(pairs)}")
    totals = Counter(wanted for wanted, _ in pairs)
    for (wanted, got), count in Counter(pair for pair in pairs if pair[0] != pair[1]).most_common():
        print(f"  {got} in place of {wanted}: {count} of {totals[wanted]}")


def tools(args, model):
    """The decision that `chat` begins with. With --whole, all of `chat`, and each call is validated."""
    given = rows(args, "tools", "-tools")
    offered = {tool.name: tool for tool in Offer.of(given).tools}

    def chosen(request):
        if not args.whole:
            job = choose_tool(model.jobs.decider, Conversation.of(request), list(offered.values()), False)
            return getattr(model.jobs.engine.finish(job), "name", None)
        calls = model.chat(request, tools=given, max_tokens=150).tool_calls
        for call in calls:
            jsonschema.validate(call.arguments, offered[call.name].parameters)
        return calls[0].name if calls else None

    pairs = [(row["tool"], chosen(row["request"])) for row in rows(args, "tools", most=args.texts)]
    report(f"Among {len(offered)} tools or none", pairs)


def rule(args, model):
    """The rule alone. With --whole, what `chat` did, which also generates when a value is not in the text."""

    def mode(row):
        if args.whole:
            return model.chat(row["messages"], json_schema=row["schema"], max_tokens=100).mode
        return "extract" if asks_about_text(Conversation.of(row["messages"])) else "generate"

    report("Extract or generate", [(row["mode"], mode(row)) for row in rows(args, "typed", most=args.texts)])


def as_class(schema, name="Complaint"):
    fields = {
        key: as_class(part, key) if "properties" in part else Annotated[Any, pydantic.WithJsonSchema(part)]
        for key, part in schema["properties"].items()
    }
    return pydantic.create_model(name, **fields)


@contextlib.contextmanager
def parsing(args):
    """The extraction benchmark's schema and rows, and a function that has openai's client parse a text."""
    schema = json.loads((args.workloads / "complaints" / "schema.json").read_text())
    flags = argparse.Namespace(model=args.model, shared=False)
    with serve.server(flags, "--threads", str(args.threads)) as (port, _):
        client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none", max_retries=0)
        system, wanted = {"role": "system", "content": "Extract the complaint."}, as_class(schema)

        def ask(text):
            messages = [system, {"role": "user", "content": text}]
            return client.chat.completions.parse(model="any", messages=messages, response_format=wanted)

        yield schema, rows(args, "complaints", most=args.texts), ask


def parse(args, model):
    with parsing(args) as (schema, texts, ask):
        completions = [ask(row["state"]) for row in texts]
    ways = {
        "parse": [each.choices[0].message.parsed.model_dump() for each in completions],
        "extract": [model.extract(row["state"], schema).values for row in texts],
    }
    for way, found in ways.items():
        right = [
            extract.at(values, path) == extract.at(row["gold"], path)
            for values, row in zip(found, texts, strict=True)
            for path, _ in extract.leaves(schema)
        ]
        print(f"Exact matches through {way}: {statistics.mean(right):.3f}")
    print(f"parse extracted {sum(each.mode == 'extract' for each in completions)} of {len(texts)} texts")


def speed(args, model):
    with parsing(args) as (schema, texts, ask), peers.llama_cpp(args) as complete:

        def llama_write(text):
            tokens = prompt_tokens(model.jobs.engine, extract.writing_prompt(schema, text))
            json.loads(
                complete(tokens, grammar=f"root ::= {extract.gbnf(schema)}", n_predict=1000)["content"]
            )

        ways = {"sayso": ask, "extract in process": lambda text: model.extract(text, schema)}
        ways |= {"llama.cpp's server, Q8_0 under a grammar": llama_write} if complete else {}
        warm_up = "Hello, my order AA-00000 of a lamp is late. Where is it? Ann Lee"
        seconds = peers.interleave(ways, [warm_up, *(row["state"] for row in texts)], len(texts))
    peers.report(f"One text through parse, prompt cached, over {len(texts)} texts", seconds)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (tools, rule, parse, speed)}
    parser = peers.arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--texts", type=int, help="use only the first N requests of each set")
    parser.add_argument("--split", choices=["test", "dev"], default="test")
    parser.add_argument("--whole", action="store_true", help="run all of chat, and not only its first step")
    options = parser.parse_args()
    peers.describe_machine(options.threads)
    loaded = sayso.load(options.model, threads=options.threads)
    for name in options.only:
        parts[name](options, loaded)
