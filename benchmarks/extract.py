"""Extracting: how often it is right on real receipts and dialogues, and how fast it is.

`complaints` and `speed` extract 12 closed and 8 open fields, against writing the same JSON a token at a time. Their
texts and answers, in workloads/complaints, are model-written. The other parts read a folder given with --data:

    receipts/{schema.json,train.jsonl,test.jsonl}   rows of {"state", "gold"}, from SROIE
    dialogues/{schemas.json,test.jsonl}             rows of {"schema", "state", "gold"}, from Schema-Guided Dialogue;
                                                    a label lists the accepted spellings, and is empty if it is absent
"""

import functools
import hashlib
import itertools
import json
import re
import statistics
from dataclasses import asdict
from pathlib import Path

import jsonschema
import peers
from scipy.stats import mannwhitneyu

import sayso
from sayso.decide.decider import DecideSettings
from sayso.extract import MAX_TOKENS
from sayso.extract.calibration import calibrated
from sayso.extract.form import read_form
from sayso.generate.prompts import prompt_tokens
from sayso.runtime.packing import run_packed


def leaves(schema, path=()):
    for key, part in schema["properties"].items():
        yield from leaves(part, (*path, key)) if "properties" in part else [((*path, key), part)]


def is_closed(part):
    return "enum" in part or part["type"] in ("boolean", "integer")


def at(data, path):
    return at(data[path[0]], path[1:]) if path else data


def writing_prompt(schema, state):
    """The same help that extract gives its model: on dev.jsonl, generate did worse with a plain list of options."""
    fields = list(leaves(schema))
    task = (
        "Extract the fields from the text, in JSON. "
        "Never guess: answer null or false unless the text clearly says it."
    )
    lines = [f"{'.'.join(path)}: {part['description']}" for path, part in fields]
    options = [
        [(path, option) for option in sorted(filter(None, part.get("enum", [])))] for path, part in fields
    ]
    rows = [dict(filter(None, row)) for row in itertools.zip_longest(*options)]
    examples = [(", ".join(row.values()), row) for row in rows]
    blank = {path: False if part.get("type") == "boolean" else None for path, part in fields}
    messages = [{"role": "system", "content": "\n".join([task, *lines])}]
    for text, values in [*examples, ("We talked about it on the way home.", blank)]:
        nested = {}
        for (outer, key), value in values.items():
            nested.setdefault(outer, {})[key] = value
        messages += [{"role": "user", "content": text}, {"role": "assistant", "content": json.dumps(nested)}]
    return [*messages, {"role": "user", "content": state}]


def generated(model, schema, state, cache):
    """`generate`'s values and usage. They are kept on disk, since they take most of the time."""
    prompt = writing_prompt(schema, state)
    key = json.dumps([model.name, model.runtime.info.precision, schema, prompt])
    path = cache / f"{hashlib.sha256(key.encode()).hexdigest()[:24]}.json"
    if not path.exists():
        out = model.generate(prompt, json_schema=schema, max_tokens=1000)
        cache.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps({"values": out.parsed, "usage": asdict(out.usage)}))
    return json.loads(path.read_text())


def read_rows(path, most=None):
    return list(map(json.loads, path.read_text(encoding="utf-8").splitlines()[:most]))


def workload(args):
    folder = args.workloads / "complaints"
    rows = read_rows(folder / ("test.jsonl" if args.split == "test" else "dev.jsonl"), args.texts)
    return json.loads((folder / "schema.json").read_text()), rows


def share(flags):
    flags = list(flags)
    return f"{statistics.mean(flags):.3f} ({sum(flags)} of {len(flags)})" if flags else "none"


def report(title, figure):
    print(f"  {title:44}{figure}")


def report_auc(scored):
    """A value that has failed counts as wrong, at a probability of 0."""
    right, wrong = ([a.probability or 0 for a, ok in scored if ok == side] for side in (True, False))
    if right and wrong:
        report(
            "AUC of the probability", f"{mannwhitneyu(right, wrong).statistic / len(right) / len(wrong):.3f}"
        )


def extract_all(model, pairs):
    """The result for each state and schema. They share passes, which changes no answer."""
    jobs = (
        model.jobs.extract(state, read_form(schema), DecideSettings(), MAX_TOKENS, ())
        for state, schema in pairs
    )
    return [task.result() for task in run_packed(model.jobs.engine.driver(), jobs, most=16)]


@functools.cache
def read_receipts(model, folder, split, most):
    """The schema, the rows and their results, which `receipts` and `fitted` share."""
    schema, rows = (
        json.loads((folder / "schema.json").read_text()),
        read_rows(folder / f"{split}.jsonl", most),
    )
    return (
        schema,
        rows,
        [found.answers for found in extract_all(model, ((row["state"], schema) for row in rows))],
    )


def score_receipts(schema, rows, results):
    """Each field's answers, and whether they are right. Text is compared without case, spaces or punctuation."""

    def plain(value):
        return re.sub(r"[\W_]", "", value.casefold()) if isinstance(value, str) else value

    scored = {
        name: [
            (found[name], plain(found[name].value) == plain(row["gold"][name]))
            for row, found in zip(rows, results, strict=True)
        ]
        for name in schema["properties"]
    }
    return scored | {"all values": list(itertools.chain(*scored.values()))}


def receipts(args, model):
    scored = score_receipts(*read_receipts(model, args.data / "receipts", args.split, args.texts))
    print("Receipts, unfitted")
    for name, own in scored.items():
        report(name, share(right for _, right in own))
    report_auc(scored["all values"])


def fitted(args, model):
    """A fit of required open fields only maps their probabilities, so the test rows need no second reading."""
    folder = args.data / "receipts"
    schema, rows, unfitted = read_receipts(model, folder, args.split, args.texts)
    train = read_rows(folder / "train.jsonl", args.texts)
    model = model.fit(train, schema, max_error=args.max_error)
    fit = model.jobs.decider.fit
    assert not fit.fields and fit.familiarity is None
    results = [
        {name: calibrated(own, fit.open[name], cut=False, unfamiliar=False) for name, own in found.items()}
        for found in unfitted
    ]
    for name, real in model.extract(rows[0]["state"]).answers.items():
        own = results[0][name]
        assert (real.value, real.abstained) == (own.value, own.abstained)
        assert abs((real.probability or 0) - (own.probability or 0)) < 0.02
    print(f"Receipts, fitted on {len(train)} with max_error={args.max_error}")
    for name, own in score_receipts(schema, rows, results).items():
        report(f"{name}: answered", share(not answer.abstained for answer, _ in own))
        report(f"{name}: wrong, of those", share(not right for answer, right in own if not answer.abstained))


def dialogues(args, model):
    schemas, given, absent = json.loads((args.data / "dialogues" / "schemas.json").read_text()), [], []
    rows = read_rows(args.data / "dialogues" / f"{args.split}.jsonl", args.texts)
    results = extract_all(model, ((row["state"], schemas[row["schema"]]["schema"]) for row in rows))
    for row, found in zip(rows, results, strict=True):
        for name, accepted in row["gold"].items():
            said = found[name].value
            right = str(said).casefold() in map(str.casefold, accepted) if accepted else said is None
            (given if accepted else absent).append((found[name], right))
    print("Dialogues, unfitted")
    report("All slots right", share(right for _, right in given + absent))
    report("Slots that the text gives, right", share(right for _, right in given))
    report("Those missed", share(answer.value is None for answer, _ in given))
    report("Values invented for absent slots", share(not right for _, right in absent))
    report_auc(given + absent)


def complaints(args, model):
    schema, rows = workload(args)
    ways = {"generate": [generated(model, schema, row["state"], args.cache) for row in rows]}
    ways["extract"] = [model.extract(row["state"], schema).to_dict() for row in rows]
    for out in itertools.chain(*ways.values()):
        if out.get("complete", True):
            jsonschema.validate(out["values"], schema)

    def pairs(way, paths):
        both = zip(ways[way], rows, strict=True)
        return [(at(out["values"], p), at(row["gold"], p)) for out, row in both for p in paths]

    def show(title, figure):
        print(f"  {title:44}" + "".join(f"{figure(way):>12}" for way in ways))

    def right(paths):
        return lambda way: f"{statistics.mean(said == gold for said, gold in pairs(way, paths)):.3f}"

    def mistaken(paths, absent):
        def figure(way):
            wrong = [(said is None) != absent for said, gold in pairs(way, paths) if (gold is None) == absent]
            return f"{sum(wrong)} of {len(wrong)}"

        return figure

    closed = [path for path, part in leaves(schema) if is_closed(part)]
    written = [path for path, part in leaves(schema) if not is_closed(part)]
    nullable = [
        p for p, part in leaves(schema) if None in part.get("enum", ()) or "null" in part.get("type", "")
    ]
    show(f"Exact matches on {len(rows)} texts", str)
    for path in written + closed:
        show(".".join(path), right([path]))
    for title, paths in (("Open", written), ("Closed", closed), ("All", written + closed)):
        show(f"{title} fields", right(paths))
    for title, paths in (("open", written), ("closed", closed)):
        paths = [path for path in paths if path in nullable]
        show(f"Values invented for absent {title} fields", mistaken(paths, True))
        show(f"Values missed in {title} fields", mistaken(paths, False))
    for part in ("tokens_run", "forward_passes"):
        show(f"Median {part}", lambda way, p=part: statistics.median(out["usage"][p] for out in ways[way]))


def gbnf(part):
    """The one-line JSON that sayso writes. Strings are left free, which only saves llama.cpp work."""
    if "properties" in part:
        fields = (
            f"{json.dumps(json.dumps(key) + ': ')} ({gbnf(p)})" for key, p in part["properties"].items()
        )
        return '"{" ' + ' ", " '.join(fields) + ' "}"'
    if "enum" in part:
        return " | ".join(json.dumps(json.dumps(option)) for option in part["enum"])
    kinds = {
        "string": r'"\"" [^"\\\n]{0,60} "\""',
        "number": '[0-9]{1,6} ("." [0-9]{1,4})?',
        "integer": "[1-9]",
        "boolean": '"true" | "false"',
        "null": '"null"',
    }
    return " | ".join(
        kinds[kind] for kind in ([part["type"]] if isinstance(part["type"], str) else part["type"])
    )


def speed(args, model):
    schema, rows = workload(args)
    with peers.llama_cpp(args) as complete:

        def write(state):
            out = model.generate(writing_prompt(schema, state), json_schema=schema, max_tokens=1000)
            assert out.finish_reason == "stop"

        def llama_write(state):
            tokens = prompt_tokens(model.jobs.engine, writing_prompt(schema, state))
            json.loads(complete(tokens, grammar=f"root ::= {gbnf(schema)}", n_predict=1000)["content"])

        ways = {
            "sayso": lambda state: model.extract(state, schema),
            "sayso's generate under the schema": write,
        }
        ways |= {"llama.cpp Q8_0 under a grammar": llama_write} if complete else {}
        warm_up = "Hello, my order AA-00000 of a lamp is late. Where is it? Ann Lee"
        seconds = peers.interleave(ways, [warm_up, *(row["state"] for row in rows)], len(rows))
    peers.report(f"One text, prompt cached, whole call, over {len(rows)} texts", seconds)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (receipts, dialogues, fitted, complaints, speed)}
    parser = peers.arguments(__doc__)
    parser.add_argument("--data", type=Path, help="the folder of receipts and dialogues")
    parser.add_argument("--only", nargs="+", choices=list(parts))
    parser.add_argument("--texts", type=int, help="use only the first N texts")
    parser.add_argument("--split", choices=["test", "train"], default="test", help="tune on train only")
    parser.add_argument("--max-error", type=float, default=0.15)
    parser.add_argument("--cache", type=Path, default=Path.home() / ".cache" / "sayso-benchmarks" / "extract")
    options = parser.parse_args()
    possible = list(parts) if options.data else ["complaints", "speed"]
    if not set(options.only or ()) <= set(possible):
        parser.error("those parts need --data")
    peers.describe_machine(options.threads)
    loaded = sayso.load(options.model, threads=options.threads)
    for name in options.only or possible:
        parts[name](options, loaded)
