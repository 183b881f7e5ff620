"""This CPU's int8 rate and memory bandwidth, each path's share of its limit, and prefill against llama.cpp."""

import argparse
import contextlib
import itertools
import math
import statistics
import time
from pathlib import Path

import numpy as np
import peers

import sayso
from sayso.backends.openvino.library import ops, ov

STEPS, PREFILL = 32, 192


def best_of(call, times=7):
    """A limit is the best that was seen."""
    seconds = []
    for _ in range(times):
        began = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - began)
    return min(seconds)


def openvino_product(threads, rows, width, convolve):
    """A bare product of bytes, with no rounding before it or scaling after."""
    codes = np.random.default_rng(0).integers(-60, 60, (width, width), np.int8)
    if convolve:
        given = ops.parameter([1, 1, rows, width], np.uint8)
        image = ops.transpose(ops.convert(given, "f32"), [0, 3, 1, 2])
        weight = ops.convert(ops.constant(codes[..., None, None]), "f32")
    else:
        given = ops.parameter([rows, width], np.uint8)
        image, weight = ops.convert(given, "f32"), ops.convert(ops.constant(codes), "f32")
    image, weight = (ops.multiply(part, np.float32(0.01)) for part in (image, weight))
    image = ops.fake_quantize(image, *(np.float32(edge) for edge in (0, 2.55, 0, 2.55)), 256)
    if convolve:
        product = ops.transpose(ops.convolution(image, weight, [1, 1], [0, 0], [0, 0], [1, 1]), [0, 2, 3, 1])
    else:
        product = ops.matmul(image, weight, False, True)
    config = {"INFERENCE_NUM_THREADS": threads, "INFERENCE_PRECISION_HINT": "f32"}
    return ov.Core().compile_model(ov.Model([product], [given]), "CPU", config).create_infer_request().infer


def fbgemm_product(threads, rows, width):
    import torch

    torch.set_num_threads(threads)
    weight = torch.quantize_per_tensor(torch.randn(width, width), 0.1, 0, torch.qint8)
    given = torch.quantize_per_tensor(torch.rand(rows, width), 0.01, 0, torch.quint8)
    packed = torch.ops.quantized.linear_prepack(weight, None)
    return lambda: torch.ops.quantized.linear(given, packed, 1.0, 0)


def fastest_product(threads):
    """A function that gives the seconds per multiplication, for the fastest kernel and shape that were found."""
    found = {}
    for rows, width in itertools.product((192, 768), (1024, 2048)):
        calls = {
            "OpenVINO's convolution": openvino_product(threads, rows, width, convolve=True),
            "OpenVINO's matrix product": openvino_product(threads, rows, width, convolve=False),
            "PyTorch's": fbgemm_product(threads, rows, width),
        }
        for name, call in calls.items():
            time.sleep(0.1)
            count = rows * width * width
            found[f"{name}, {rows} x {width} x {width}"] = (best_of(call) / count, call, count)
    name = min(found, key=lambda name: found[name][0])
    print(f"The fastest int8 product: {name}")
    _, call, count = found[name]
    return lambda _: best_of(call) / count


def memory_reader(threads):
    """A function that gives the seconds per byte read, from an array far larger than any cache."""
    import torch

    torch.set_num_threads(threads)
    array = torch.ones(1 << 28)
    return lambda _: best_of(array.sum, 3) / array.nbytes


def weight_counts(model):
    """In the blocks, and in the output layer."""
    weights = model.jobs.engine.checkpoint.tensors
    blocks = sum(
        math.prod(w.shape) for name, w in weights.items() if ".layers." in name and len(w.shape) == 2
    )
    return blocks, model.runtime.info.vocabulary * model.runtime.info.width


def share(title, seconds, work, unit):
    rate, limit = (work / statistics.median(seconds["sayso"]), 1 / statistics.median(seconds["limit"]))
    shares = [work * best / ours for ours, best in zip(seconds["sayso"], seconds["limit"], strict=True)]
    print(
        f"{title}: {rate / 1e9:.1f} of {limit / 1e9:.1f} {unit}, {statistics.median(shares):.0%} "
        f"({min(shares):.0%} to {max(shares):.0%})"
    )


def prompts(model):
    """Random tokens, with no fixed seed, so that no part finds the prompts of another cached."""
    random = np.random.default_rng()
    while True:
        yield random.integers(1000, model.runtime.info.vocabulary // 2, PREFILL).tolist()


def shares(args, model):
    blocks, head = weight_counts(model)
    # The last block runs on only a few rows, and attention is in fp32, so neither counts as work done.
    per_token = blocks * (1 - 1 / model.runtime.info.layers)
    product, unit = fastest_product(args.threads), "billion multiplications a second"
    for name in ("triage-28", "triage-4"):
        schema, states = peers.workload(args.workloads, name)
        tokens = []
        ways = {"sayso": lambda state, s=schema, t=tokens: t.append(model.decide(state, s).usage.tokens_run)}
        seconds = peers.interleave(ways | {"limit": product}, states, args.rounds)
        share(f"A {name} call", seconds, per_token * statistics.median(tokens[1:]), unit)
    ways = {"sayso": lambda tokens: model.generate(tokens, max_tokens=1), "limit": product}
    share("Prefill", peers.interleave(ways, prompts(model), args.rounds), per_token * PREFILL, unit)

    def step(prompt):
        written = model.generate(prompt, max_tokens=STEPS + 1)
        return (
            (written.timing.total_ms - written.timing.first_token_ms)
            / 1000
            / (written.usage.forward_passes - 1)
        )

    ways = {"sayso": step, "limit": memory_reader(args.threads)}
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
    options = parser.parse_args()
    peers.describe_machine(options.threads)
    loaded = sayso.load(options.model, threads=options.threads)
    for part in options.only:
        parts[part](options, loaded)
