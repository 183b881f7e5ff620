"""This checkout against another, such as the last release. Each runs in its own process, and they take turns."""

import contextlib
import itertools
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import peers

HERE = Path(__file__).parent
TICKET = "You charged my card twice for the March invoice. Refund the second payment today."


class Checkout:
    """A worker with the checkout's source, and a folder and a build cache of its own."""

    def __init__(self, root, args, stack):
        source, self._args = (root / "src").resolve(), args
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        variables = {"PYTHONPATH": str(source), "SAYSO_CACHE": str(self.folder / "cache")}
        # An installed package has its bytecode, so each checkout keeps its own, whatever the shell says.
        variables |= {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": str(self.folder / "bytecode")}
        self._place = {"cwd": self.folder, "env": os.environ | variables}
        command = [sys.executable, HERE.resolve() / "release_worker.py", args.model, str(args.threads)]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._worker = stack.enter_context(subprocess.Popen(command, **pipes, **self._place))
        assert Path(json.loads(self._worker.stdout.readline())).is_relative_to(source)

    def call(self, *job):
        print(json.dumps(job), file=self._worker.stdin, flush=True)
        return json.loads(self._worker.stdout.readline())

    def command(self, text):
        settings = ["--model", self._args.model, "--threads", str(self._args.threads)]
        command = [sys.executable, "-m", "sayso", "decide", text, "--schema", "support-triage", *settings]
        began = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True, **self._place)
        return time.perf_counter() - began


def compare(title, args, checkouts, job, inputs):
    ways = {name: lambda given, own=checkout: job(own, given) for name, checkout in checkouts.items()}
    peers.report(title, peers.interleave(ways, inputs, args.rounds))


def questions(args, workload):
    return json.loads((args.workloads / f"{workload}.json").read_text())["questions"]


def decide(args, checkouts, note=""):
    for name in ("triage-28", "triage-4"):
        schema, states = questions(args, name), peers.workload(args.workloads, name)[1]
        compare(name + note, args, checkouts, lambda c, state, s=schema: c.call("decide", s, state), states)


def label(args, checkouts):
    schema, states = questions(args, "triage-4"), peers.workload(args.workloads, "triage-4")[1]
    files = (list(itertools.islice(states, args.rows)) for _ in itertools.count())
    title = f"Labelling a file of {args.rows} rows with triage-4"
    compare(title, args, checkouts, lambda c, rows: c.call("label", schema, rows), files)


def decode(args, checkouts, note=""):
    prompts = itertools.repeat("Write a long story about a lighthouse.")
    compare(
        f"A decoded token{note}", args, checkouts, lambda c, prompt: c.call("decode", prompt, 33), prompts
    )


def start(args, checkouts):
    texts = (f"#{number}: {TICKET}" for number in itertools.count())
    compare("sayso decide, from process start to exit", args, checkouts, Checkout.command, texts)


def busy(args, checkouts):
    """Beside other processes that keep every core busy."""
    with contextlib.ExitStack() as stack:
        for _ in range(args.threads):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
            stack.callback(spinner.kill)
        for part in (decide, decode):
            part(args, checkouts, ", beside busy processes")


def fit(args, checkouts):
    """How far the probabilities of a fit that the other checkout made move in this one."""
    if args.task is None:
        print("No --task, so the fit is left out.")
        return
    schema = json.loads((args.task / "questions.json").read_text())
    train, test = (
        [json.loads(line) for line in (args.task / name).read_text(encoding="utf-8").splitlines()]
        for name in ("train.jsonl", "test.jsonl")
    )
    other, states = checkouts["the other checkout"], [row["state"] for row in test[: 4 * args.rows]]
    folder = str(other.folder / "fitted")
    other.call("fit", schema, train[: 6 * args.rows], folder)
    moves = np.abs(
        np.subtract(*(checkout.call("probabilities", folder, states) for checkout in checkouts.values()))
    )
    print(
        f"Its fit on {args.task.name} moves by {moves.mean():.4f} on average, and {moves.max():.3f} at most"
    )


def main():
    parts = {part.__name__: part for part in (decide, label, decode, start, busy, fit)}
    parser = peers.arguments(__doc__)
    parser.add_argument("checkout", type=Path, help="the other checkout's folder")
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument(
        "--rows", type=int, default=16, help="in a labelled file; a fit takes six times as many"
    )
    parser.add_argument("--task", type=Path, help="a folder with questions.json, train.jsonl and test.jsonl")
    args = parser.parse_args()
    peers.describe_machine(args.threads)
    with contextlib.ExitStack() as stack:
        roots = {"sayso": HERE.parent, "the other checkout": args.checkout}
        checkouts = {name: Checkout(root, args, stack) for name, root in roots.items()}
        for part in args.only:
            parts[part](args, checkouts)


if __name__ == "__main__":
    main()
