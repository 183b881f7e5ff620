"""sayso with no labels, beside transformers' zero-shot pipeline, which runs a pass for each option of each row.

    python benchmarks/zero_shot.py DATA accuracy --rows 30
    python benchmarks/zero_shot.py DATA speed --rows 2

The peer's usual setup takes names as its labels. It is also given the questions and descriptions, which is all
that sayso is given. Its answers are kept in --cache, so a run can be stopped, or extended to more rows.
It needs the torch extra.
"""

import argparse
import functools
import json
import tempfile
import time
from pathlib import Path

import transformers
from no_labels import MANY_OPTIONS, PANEL, SUITE, Bench, field_figures, means, mixed_fields, table

import sayso
from sayso.checkpoint.source import DEFAULT_MODEL
from sayso.decide.adapter.wording import in_words, option_name, option_text
from sayso.decide.states import state_text
from sayso.schema import Schema, YesNo

GROUPS = {"panel": dict.fromkeys(PANEL), "suite": SUITE, "hwu64": MANY_OPTIONS}
WAYS = ["sayso", "Peer, given names", "Peer, given questions"]


def peer_answers(classify, schema: Schema, state, *, questions: bool) -> dict:
    """`classify` takes a text, labels and a template, and returns each label's score."""
    found = {}
    for name, question in schema.items():
        text, template = state_text(state), "This example is {}."
        if isinstance(question, YesNo):
            label = in_words(name)
            if isinstance(state, dict) and state.keys() == {"premise", "hypothesis"}:  # the peer's own task
                text, label, template = state["premise"], state["hypothesis"], "{}"
            elif questions:
                label, template = question.instructions, "{}"
            found[name] = classify(text, [label], template)[label] > 0.5
        else:
            labels = {(option_text if questions else option_name)(o): o.value for o in question.options}
            if questions:
                template = question.instructions.replace("{", "{{").replace("}", "}}") + " {}"
            scores = classify(text, list(labels), template)
            found[name] = labels[max(scores, key=scores.get)]
    return found


def classifier(peer: str):
    pipeline = transformers.pipeline("zero-shot-classification", peer, device="cpu", batch_size=16)

    def classify(text: str, labels: list[str], template: str) -> dict[str, float]:
        found = pipeline(text, labels, hypothesis_template=template, multi_label=len(labels) == 1)
        return dict(zip(found["labels"], found["scores"], strict=True))

    return classify


def cached(classify, peer: str, path: Path):
    path.touch()
    known = dict(map(json.loads, path.read_text().splitlines()))

    def lookup(*arguments) -> dict[str, float]:
        if (key := json.dumps([peer, *arguments])) not in known:
            known[key] = classify(*arguments)
            with path.open("a") as file:
                print(json.dumps([key, known[key]]), file=file)
        return known[key]

    return lookup


def ways(bench: Bench, classify) -> list:
    peer = (functools.partial(peer_answers, classify, questions=given) for given in (False, True))
    return [lambda schema, state: bench.model.decide(state, schema).values, *peer]


def accuracy(bench: Bench, classify, task: str, field: str | None) -> list[float]:
    """Each way's accuracy on one field, or its balanced accuracy over a task's yes/no fields."""
    schema, rows = bench.task(task, field)
    names, scores = [field] if field else mixed_fields(schema, rows), []
    for answer in ways(bench, classify):
        answers = [answer(Schema({name: schema[name] for name in names}), row["state"]) for row in rows]
        balanced, plain, _ = means(field_figures(name, rows, answers) for name in names)
        scores.append(plain if field else balanced)
    return scores


def milliseconds(bench: Bench, classify, task: str, field: str | None) -> list[float]:
    """Each way's time for a row, in turn."""
    schema, rows = bench.task(task, field)
    bench.model.decide("Hello.", schema)  # what a schema costs once is not timed

    def timed(answer, state) -> float:
        began = time.perf_counter()
        answer(schema, state)
        return 1000 * (time.perf_counter() - began)

    return means([timed(answer, row["state"]) for answer in ways(bench, classify)] for row in rows)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("part", choices=["accuracy", "speed"])
    parser.add_argument("--rows", type=int, default=30, help="of each task")
    parser.add_argument("--groups", nargs="+", choices=list(GROUPS), default=list(GROUPS))
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--peer", default="facebook/bart-large-mnli")
    parser.add_argument("--cache", type=Path, default=Path(tempfile.gettempdir()) / "sayso-zero-shot.jsonl")
    arguments = parser.parse_args()
    bench, classify = (
        Bench(sayso.load(arguments.model), arguments.data, "test", arguments.rows),
        classifier(arguments.peer),
    )
    if arguments.part == "accuracy":
        measure, classify = accuracy, cached(classify, arguments.peer, arguments.cache)
    else:
        measure = milliseconds
        classify("Hello.", ["a greeting"], "{}")  # warms it up
    rows = []
    for group in arguments.groups:
        found = means(measure(bench, classify, task, field) for task, field in GROUPS[group].items())
        rows.append([group, *(found if measure is accuracy else map(round, found))])
    table([f"First {bench.count} rows", *WAYS], rows)


if __name__ == "__main__":
    main()
