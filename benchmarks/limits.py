"""This CPU's peak int8 rate and memory bandwidth, each path's share of its limit, and prefill against llama.cpp."""

import argparse
import contextlib
import ctypes
import itertools
import math
import mmap
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np
import peers

import sayso
from sayso.backends.native import build

STEPS, PREFILL = 32, 192


def peak_loops(kernel):
    """kernels_peak.c, compiled for the kernel's instruction set."""
    target = build.host_target()
    flags = build.KERNELS[target.partition("-")[0]][kernel]
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(__file__).with_name("kernels_peak.c"), Path(folder, build.LIBRARY.name)
        build.zig_cc(target, *flags, "-fvisibility=default", "-shared", source, output=output)
        loops = ctypes.CDLL(str(output))
    loops.multiply.argtypes, loops.read_memory.argtypes = [ctypes.c_int64], [ctypes.c_void_p, ctypes.c_int64]
    loops.multiply.restype = loops.read_memory.restype = ctypes.c_int64
    return loops


def limit(loop, arguments):
    """A function that gives the seconds for one unit of the loop's work, with a thread for each argument."""

    def once(pool):
        began = time.perf_counter()
        work = sum(pool.map(loop, arguments))
        return (time.perf_counter() - began) / work

    def best(_):  # a limit is the best that was seen
        with ThreadPoolExecutor(len(arguments)) as pool:
            return min(once(pool) for _ in range(5))

    return best


def memory_limit(loops, threads, megabytes):
    memory = np.frombuffer(mmap.mmap(-1, megabytes << 20), np.uint8)[
        : (megabytes << 20) // (threads << 12) * (threads << 12)
    ]
    memory.fill(1)
    return limit(lambda part: loops.read_memory(part.ctypes.data, part.nbytes), np.split(memory, threads))


def weight_counts(model):
    """In the blocks, and in the output layer."""
    weights = model.jobs.engine.checkpoint.tensors
    blocks = sum(
        math.prod(w.shape) for name, w in weights.items() if ".layers." in name and len(w.shape) == 2
    )
    return blocks, model.runtime.info.vocabulary * model.runtime.info.width


def share(title, seconds, work, unit):
    rate, limit = work / statistics.median(seconds["sayso"]), 1 / min(seconds["limit"])
    shares = [work / ours / limit for ours in seconds["sayso"]]
    print(
        f"{title}: {rate / 1e9:.1f} of {limit / 1e9:.1f} {unit}, {statistics.median(shares):.0%} "
        f"({min(shares):.0%} to {max(shares):.0%})"
    )


def prompts(model):
    """Random tokens, with no fixed seed, so that no part finds the prompts of another cached."""
    random = np.random.default_rng()
    while True:
        yield random.integers(
            model.runtime.info.vocabulary // 100, model.runtime.info.vocabulary // 2, PREFILL
        ).tolist()


def blocks_run(model, call):
    """The whole blocks that `call` runs, over all its tokens. Some tokens stop early."""
    with mock.patch.object(model.runtime, "_forward", wraps=model.runtime._forward) as forward:
        call()
    return sum(int(tree.state_depths.sum()) for each in forward.call_args_list for tree in each.args[0])


def shares(args, model):
    blocks, head = weight_counts(model)
    # Attention, the LoRA and a token's last keys and values do not count as work done.
    per_block = blocks / model.runtime.info.layers
    loops = peak_loops(model.runtime.kernels.name)
    peak, unit = limit(loops.multiply, [3_000_000] * args.threads), "billion multiplications a second"
    for name in ("triage-28", "triage-4"):
        schema, states = peers.workload(args.workloads, name)
        counts = []

        def decide(state, schema=schema, counts=counts):
            counts.append(blocks_run(model, lambda: model.decide(state, schema)))

        seconds = peers.interleave({"sayso": decide, "limit": peak}, states, args.rounds)
        share(f"A {name} call", seconds, per_block * statistics.median(counts[1:]), unit)
    ways = {"sayso": lambda tokens: model.generate(tokens, max_tokens=1), "limit": peak}
    share(
        "Prefill", peers.interleave(ways, prompts(model), args.rounds), (blocks - per_block) * PREFILL, unit
    )

    def step(prompt):
        written = model.generate(prompt, max_tokens=STEPS + 1)
        return (
            (written.timing.total_ms - written.timing.first_token_ms)
            / 1000
            / (written.usage.forward_passes - 1)
        )

    ways = {"sayso": step, "limit": memory_limit(loops, args.threads, args.megabytes)}
    story = itertools.repeat("Write a long story about a lighthouse.")
    share("A pass of decoding", peers.interleave(ways, story, args.rounds), blocks + head, "GB a second")


def prefill(args, model):
    ways = {"sayso": lambda tokens: model.generate(tokens, max_tokens=1)}
    with contextlib.ExitStack() as stack:
        for gguf in [args.gguf, *args.other_gguf]:
            if complete := stack.enter_context(
                peers.llama_cpp(argparse.Namespace(**vars(args) | {"gguf": gguf}))
            ):
                ways[f"llama.cpp, {gguf.name}"] = lambda tokens, complete=complete: complete(
                    tokens, n_predict=1
                )
        peers.report(f"Prefill of {PREFILL} tokens", peers.interleave(ways, prompts(model), args.rounds))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (shares, prefill)}
    parser = peers.arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument(
        "--other-gguf", nargs="*", type=Path, default=[], help="the checkpoint in other formats"
    )
    parser.add_argument(
        "--megabytes", type=int, default=1024, help="of memory to read: far more than any cache"
    )
    options = parser.parse_args()
    peers.describe_machine(options.threads)
    loaded = sayso.load(options.model, threads=options.threads)
    for part in options.only:
        parts[part](options, loaded)
