"""Deciding: speed against its peers, start-up, and growth with the job's size."""

import copy
import functools
import inspect
import json
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import time
from unittest import mock

import peers

import sayso
from sayso.compare.written import judge, writing_prompt
from sayso.decide.prompt import write_prompt
from sayso.generate.prompts import prompt_tokens
from sayso.runtime.prefix_cache import shared_length

WORKLOADS = ("triage-28", "triage-4")
SHARED = "sayso, shared"


def broadcasting(network, engine, schema, *, cache_prompt):
    """Prefill, copy the cache once per field, run all cues as one batch, and read each option's first token.

    It has the bare model's shared prompt, whose cues are the shortest.
    """
    import torch

    tokenizer = engine.tokenizer
    prompt = write_prompt(engine.chat, tokenizer, schema, isolate=False)
    opening, lead = tokenizer.encode_prompt(prompt.opening), tokenizer.encode_rest(prompt.branches[0].lead)
    cues, firsts = [], []
    for branch in prompt.branches:
        paths = [tokenizer.encode_rest(branch.cue + option) for option in branch.options]
        fork = min(shared_length(paths[0], path) for path in paths)
        cues.append(paths[0][:fork])
        firsts.append([path[fork] for path in paths])
    padded = torch.tensor([cue + [0] * (max(map(len, cues)) - len(cue)) for cue in cues])
    body, head = network.model, network.lm_head.weight
    keyword = "cache" if "cache" in inspect.signature(body.forward).parameters else "past_key_values"
    kept = body(torch.tensor([opening]), use_cache=True)[keyword] if cache_prompt else None

    def decide(state):
        tokens = ([] if cache_prompt else opening) + tokenizer.encode_rest(state) + lead
        cache = body(torch.tensor([tokens]), use_cache=True, **{keyword: copy.deepcopy(kept)})[keyword]
        cache.batch_repeat_interleave(len(cues))
        hidden = body(padded, use_cache=True, **{keyword: cache}).last_hidden_state
        return [(head[firsts[i]] @ hidden[i, len(cue) - 1]).argmax() for i, cue in enumerate(cues)]

    return decide


def speed(args):
    model = sayso.load(args.model, threads=args.threads)
    dtype, network = peers.fastest_transformers(args.model, args.threads, tokens=48)
    with peers.llama_cpp(args) as complete:
        for name in args.workload:
            schema, states = peers.workload(args.workloads, name)

            def write(state, schema=schema):
                tokens = prompt_tokens(model.jobs.engine, writing_prompt(schema, state))
                written = complete(tokens, grammar=peers.gbnf(schema), n_predict=1000)
                assert judge(schema, written["content"]).problem is None

            ways = {
                "sayso": functools.partial(model.decide, schema=schema),
                SHARED: functools.partial(model.decide, schema=schema, isolate=False),
            }
            for label, cached in (("", False), (", prompt cached too", True)):
                ways[f"cache broadcasting, {dtype}{label}"] = broadcasting(
                    network, model.jobs.engine, schema, cache_prompt=cached
                )
            if complete:
                ways["llama.cpp Q8_0 writing the JSON"] = write
            seconds = peers.interleave(ways, states, args.rounds)
            layouts = {"isolated": seconds.pop("sayso"), "shared": seconds.pop(SHARED)}
            for layout, own in layouts.items():
                usage = model.decide(next(states), schema, isolate=layout == "isolated").usage
                peers.report(f"{name}, {layout}: {usage}", {"sayso": own} | seconds)


def measured(*command):
    """A process's output, seconds and peak megabytes."""
    began = time.perf_counter()
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.PIPE) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return output, time.perf_counter() - began, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)


def decide_command(args, text, schema):
    settings = ["--schema", schema, "--model", args.model, "--threads", str(args.threads), "--json"]
    return measured("-m", "sayso", "decide", text, *settings)


def start(args):
    text = "You charged my card twice for the March invoice. Refund the second payment today."
    with tempfile.TemporaryDirectory() as cache, mock.patch.dict(os.environ, SAYSO_CACHE=cache):
        first, *runs = [decide_command(args, text, "support-triage") for _ in range(args.rounds + 1)]
    print(f"sayso decide, the first time, which builds the model: {first[1]:.2f} s, {first[2]:,.0f} MB")
    seconds, memory = statistics.median(run[1] for run in runs), max(run[2] for run in runs)
    print(f"sayso decide, from process start to exit: {seconds:.2f} s, {memory:,.0f} MB")


def growth(args):
    text = next(peers.workload(args.workloads, "triage-4")[1])

    def schema(fields=4, options=20):
        choices = [f"queue {n // 5}, tier {n % 5}" for n in range(options)]
        return json.dumps(
            {
                f"field_{n}": {"type": "enum", "description": f"Which queue at step {n}?", "choices": choices}
                for n in range(fields)
            }
        )

    for title, state, questions in [
        ("4 fields of 20 options", text, schema()),
        ("10 times the fields", text, schema(fields=40)),
        ("10 times the options", text, schema(options=200)),
        ("10 times the state", " ".join([text] * 10), schema()),
    ]:
        # A new question each time, since the options of an earlier one are kept on disk.
        asked = questions.replace("queue at", f"queue, {secrets.randbelow(1000)}, at")
        output, _, memory = decide_command(args, state, asked)
        done = json.loads(output)
        tokens, milliseconds = done["usage"]["tokens_run"], done["timing"]["total_ms"]
        print(f"{title:24} {tokens:5} tokens, prompt included {milliseconds:7,.0f} ms {memory:6,.0f} MB")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (start, growth, speed)}
    parser = peers.arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    parser.add_argument("--workload", nargs="+", default=WORKLOADS)
    options = parser.parse_args()
    peers.describe_machine(options.threads)
    # In this order, since a child process inherits its parent's peak memory.
    for part in filter(options.only.__contains__, parts):
        parts[part](options)
