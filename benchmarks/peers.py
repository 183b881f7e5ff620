"""What the speed benchmarks share: the workloads, interleaved timing, and llama.cpp as a peer."""

import argparse
import contextlib
import itertools
import json
import platform
import socket
import statistics
import subprocess
import time
import urllib.request
from pathlib import Path

from sayso.backends.threads import default_threads
from sayso.checkpoint.source import DEFAULT_MODEL, find_checkpoint
from sayso.schema import read_schema

PAUSE = 0.25  # seconds
_LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--threads", type=int, default=default_threads())
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--workloads", type=Path, default=Path(__file__).parent / "workloads")
    parser.add_argument(
        "--gguf", type=Path, help="the same checkpoint, quantized; without it llama.cpp is left out"
    )
    parser.add_argument("--llama-server", default="llama-server")
    return parser


def describe_machine(threads):
    info = Path("/proc/cpuinfo").read_text() if Path("/proc/cpuinfo").exists() else ""
    names = [line.split(":")[1].strip() for line in info.splitlines() if line.startswith("model name")]
    flags = [
        f
        for f in ("avx2", "avx512f", "avx512_vnni", "avx_vnni", "avx512_bf16", "amx_int8")
        if f in info.split()
    ]
    print(
        f"CPU: {names[0] if names else platform.processor()} ({', '.join(flags)}), {threads} threads",
        flush=True,
    )


def workload(folder, name):
    """The schema, and an endless supply of states, none of which begins like an earlier one."""
    data = json.loads((folder / f"{name}.json").read_text())
    states = (f"#{n + 101}: {text}" for n, text in enumerate(itertools.cycle(data["states"])))
    return read_schema(data["questions"]), states


def interleave(ways, inputs, rounds):
    """Seconds per way and round. Each round gives all ways one input, in a rotating order; the first warms up."""
    seconds = {name: [] for name in ways}
    names = list(ways)
    for turn, given in zip(range(rounds + 1), inputs, strict=False):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            time.sleep(PAUSE)  # lets the last way's threads stop spinning
            began = time.perf_counter()
            measured = ways[name](given)
            seconds[name].append(measured if isinstance(measured, float) else time.perf_counter() - began)
    return {name: times[1:] for name, times in seconds.items()}


def report(title, seconds):
    """Medians, and the median and range of each round's ratio to sayso."""
    print(title)
    for name, times in seconds.items():
        ratios = [theirs / ours for theirs, ours in zip(times, seconds["sayso"], strict=True)]
        lead = f"sayso is {statistics.median(ratios):.2f}x as fast ({min(ratios):.2f} to {max(ratios):.2f})"
        shown = "" if name == "sayso" else lead
        print(f"  {name:46} {1000 * statistics.median(times):8.1f} ms  {shown}", flush=True)


def fastest_transformers(name, threads, tokens):
    """The checkpoint in whichever of fp32 and bf16 runs `tokens` tokens faster on this CPU."""
    import torch
    import transformers

    torch.set_num_threads(threads)
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    folder = find_checkpoint(name).folder
    models = {
        label: transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype).eval()
        for label, dtype in (("fp32", torch.float32), ("bf16", torch.bfloat16))
    }
    ways = {label: lambda ids, m=model: m(ids, logits_to_keep=1) for label, model in models.items()}
    seconds = interleave(ways, itertools.repeat(torch.arange(100, 100 + tokens)[None]), rounds=2)
    best = min(seconds, key=lambda label: min(seconds[label]))
    print(
        f"transformers, {tokens} tokens:", {label: f"{1000 * min(s):.0f} ms" for label, s in seconds.items()}
    )
    return best, models[best]


def gbnf(schema):
    """The one-line JSON that sayso writes. llama.cpp's own converter allows indentation, which costs it tokens."""
    fields = (
        f"{json.dumps(json.dumps(name) + ': ')} ({' | '.join(json.dumps(json.dumps(o.shown)) for o in q.options)})"
        for name, q in schema.items()
    )
    return 'root ::= "{" ' + ' ", " '.join(fields) + ' "}"'


@contextlib.contextmanager
def llama_cpp(args):
    """Starts llama-server on loopback and gives a function that completes token ids. None without --gguf."""
    if args.gguf is None:
        print("No --gguf, so llama.cpp is left out.")
        yield None
        return
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    threads = str(args.threads)
    command = [args.llama_server, "-m", args.gguf, "--host", "127.0.0.1", "--port", str(port)]
    command += ["-t", threads, "-tb", threads, "-c", "4096", "-np", "1"]

    def complete(tokens, route="completion", **settings):
        body = json.dumps({"prompt": tokens, "temperature": 0, "cache_prompt": True, **settings}).encode()
        url = f"http://127.0.0.1:{port}/{route}"
        with _LOCAL.open(urllib.request.Request(url, body, {"Content-Type": "application/json"})) as reply:
            return json.load(reply)

    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            for _ in range(300):
                with contextlib.suppress(OSError):
                    complete([1], n_predict=1)
                    break
                time.sleep(0.2)
            yield complete
        finally:
            server.terminate()
