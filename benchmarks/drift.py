"""How far the default precision moves probabilities from fp32's, and whether packing moves them at all."""

import itertools
import json
from pathlib import Path

import numpy as np
import peers

import sayso
from sayso.schema import read_schema


def probabilities(decisions):
    return [np.array(list(d[name].probabilities.values())) for d in decisions for name in d]


def compare(title, exact, found):
    pairs = list(zip(exact, found, strict=True))
    kl = np.mean([(p * np.log(p / q)).sum() for p, q in pairs])
    worst = max(np.abs(p - q).max() for p, q in pairs)
    print(
        f"{title}: mean KL {kl:.2g}, largest change in a probability {worst:.2g}, over {len(pairs)} answers",
        flush=True,
    )


def tasks(args):
    """Each task's name, schema and states. With no folders, the triage-28 workload."""
    if not args.tasks:
        schema, states = peers.workload(args.workloads, "triage-28")
        yield "triage-28", schema, list(itertools.islice(states, args.rows))
    for folder in args.tasks:
        lines = (folder / "test.jsonl").read_text(encoding="utf-8").splitlines()[: args.rows]
        yield folder.name, folder / "questions.json", [json.loads(line)["state"] for line in lines]


def main():
    parser = peers.arguments(__doc__)
    parser.add_argument("tasks", nargs="*", type=Path, help="folders with questions.json and test.jsonl")
    parser.add_argument("--rows", type=int, default=8, help="of each task")
    args = parser.parse_args()
    model, reference = (sayso.load(args.model, precision=p, threads=args.threads) for p in ("auto", "fp32"))
    exact, alone, packed, singly, together = [], [], [], [], []
    for name, schema, states in tasks(args):
        exact.append(probabilities(reference.decide_many(states, schema)))
        alone.append(probabilities([model.decide(state, schema) for state in states]))
        compare(f"{name}, against fp32", exact[-1], alone[-1])
        packed += probabilities(model.decide_many(states, schema))
        fields = dict(itertools.islice(read_schema(schema).items(), 4))
        singly += probabilities([model.decide(states[0], {key: fields[key]}, isolate=True) for key in fields])
        together += probabilities([model.decide(states[0], fields, isolate=True)])
    exact, alone = (list(itertools.chain(*each)) for each in (exact, alone))
    compare(f"All, {model.runtime.info.precision} against fp32", exact, alone)
    compare("Packed against alone", alone, packed)
    compare("Isolated questions, together against alone", singly, together)


if __name__ == "__main__":
    main()
