"""A larger model at w4a8: its memory, its speed against llama.cpp's Q4_0, and its suite score beside the default's."""

import statistics
import time
from pathlib import Path

import decide
import limits
import no_labels
import peers

import sayso
from sayso.checkpoint.source import DEFAULT_MODEL
from sayso.runtime import Request, Tree

USE = """
import sys, sayso
model = sayso.load(sys.argv[1], precision="w4a8", threads=int(sys.argv[2]))
model.decide(sys.argv[3], "support-triage")
model.generate(f"Reply to this:\\n{sys.argv[3]}", max_tokens=16)
"""


def memory(args):
    state = next(peers.workload(args.workloads, "triage-4")[1])
    for title in ("A first process, which builds the model unless that is cached", "A second"):
        _, seconds, megabytes = decide.measured("-c", USE, args.model, str(args.threads), state)
        print(f"{title}: loads, decides and generates in {seconds:.1f} s and {megabytes:,.0f} MB", flush=True)


def speed(args):
    """Decoding drives the runtime itself, since `generate` makes drafts, and llama.cpp does not."""
    model = sayso.load(args.model, precision="w4a8", threads=args.threads)

    def extend(tokens, prefix=None):
        last = [len(tokens) - 1]
        (result,) = model.runtime.run([Request(Tree.chain(tokens), prefix, logits=last, keep=last)])
        return [result.logits[0].argmax()], result.prefixes[0]

    def ours(tokens):
        began = time.perf_counter()
        state = extend(tokens)
        read = time.perf_counter()
        for _ in range(limits.STEPS):
            state = extend(*state)
        return read - began, (time.perf_counter() - read) / limits.STEPS

    def theirs(tokens):
        timings = complete(tokens, n_predict=limits.STEPS + 1, ignore_eos=True, cache_prompt=False)["timings"]
        return timings["prompt_ms"] / 1000, timings[
            "predicted_ms"
        ] / 1000 / limits.STEPS  # from the first token

    with peers.llama_cpp(args) as complete:
        runs = {"sayso": ours} | ({f"llama.cpp, {args.gguf.name}": theirs} if complete else {})
        times = {name: [] for name in runs}
        ways = {name: lambda tokens, name=name: times[name].append(runs[name](tokens)) for name in runs}
        peers.interleave(ways, limits.prompts(model), args.rounds)
    for part, title in enumerate((f"Prefill of {limits.PREFILL} tokens", "A token after those")):
        peers.report(title, {name: [pair[part] for pair in pairs[1:]] for name, pairs in times.items()})


def suite(args):
    """With no labels. The models take each task in turn, and what a schema costs once is not timed."""
    settings = (args.model, "w4a8"), (args.beside, "auto")
    models = [sayso.load(name, precision=precision, threads=args.threads) for name, precision in settings]
    lines = []
    for task, field in no_labels.SUITE.items():
        lines.append([task])
        for model in models:
            bench = no_labels.Bench(model, args.data, args.split, args.rows)
            schema, rows = bench.task(task, field)
            model.decide("A warm-up.", schema)
            began = time.perf_counter()
            answers = bench.answers(schema, rows)
            milliseconds = 1000 * (time.perf_counter() - began) / len(rows)
            lines[-1] += [no_labels.field_figures(field, rows, answers)[1], round(milliseconds)]
    _, *columns = zip(*lines, strict=True)
    means = [round(x) if i % 2 else x for i, x in enumerate(map(statistics.fmean, columns))]
    headings = [text for m in models for text in (f"{m.name} at {m.runtime.info.precision}", "ms a row")]
    no_labels.table([f"First {args.rows} rows", *headings], [*lines, ["mean", *means]])


if __name__ == "__main__":
    parts = {part.__name__: part for part in (memory, speed, suite)}
    parser = peers.arguments(__doc__)
    parser.set_defaults(model="HuggingFaceTB/SmolLM2-1.7B-Instruct")
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--data", type=Path, help="the folder of the suite's tasks")
    parser.add_argument("--split", default="test", choices=["test", "train"])
    parser.add_argument("--rows", type=int, default=300, help="of each task")
    parser.add_argument("--beside", default=DEFAULT_MODEL, help="the suite's other model")
    options = parser.parse_args()
    if "suite" in options.only and options.data is None:
        parser.error("the part suite needs --data")
    peers.describe_machine(options.threads)
    # In this order, since a child process inherits its parent's peak memory.
    for part in filter(options.only.__contains__, parts):
        parts[part](options)
