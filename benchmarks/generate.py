"""Generating: decoding and constrained JSON, against llama.cpp and transformers."""

import itertools
import json
import statistics
import time

import peers

import sayso
from sayso.compare.written import judge, writing_prompt, writing_schema
from sayso.generate.prompts import prompt_tokens

STEPS = 32


def long_prompt(model, args, length):
    """A chat prompt of exactly `length` tokens, which asks for a long answer."""
    texts = json.loads((args.workloads / "triage-28.json").read_text())["states"]
    tokens = prompt_tokens(
        model.jobs.engine, "\n\n".join(texts * 8) + "\n\nWrite a long, detailed reply to each."
    )
    return tokens[: length - 20] + tokens[-20:]


def transformers_step(network, tokens):
    import torch

    class Clock:
        def __init__(self):
            self.ticks = []

        def __call__(self, _, scores):
            self.ticks.append(time.perf_counter())
            return scores

    clock, ids = Clock(), torch.tensor([tokens])
    network.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        do_sample=False,
        min_new_tokens=STEPS + 1,
        max_new_tokens=STEPS + 1,
        logits_processor=[clock],
    )
    return (clock.ticks[-1] - clock.ticks[0]) / STEPS


def decoding(args, model, complete):
    dtype, network = peers.fastest_transformers(args.model, args.threads, tokens=1)

    def llama_step(tokens):
        timings = complete(tokens, n_predict=STEPS + 1, ignore_eos=True)["timings"]
        return timings["predicted_ms"] / 1000 / STEPS  # its clock starts at the first token

    for length in (200, 2000):
        ways = {
            "sayso": lambda t: 1 / model.generate(t, max_tokens=STEPS + 1).timing.decode_tokens_per_second
        }
        if complete:
            ways["llama.cpp Q8_0"] = llama_step
        if length == 200:
            ways[f"transformers, {dtype}"] = lambda tokens: transformers_step(network, tokens)
        prompts = itertools.repeat(long_prompt(model, args, length))
        peers.report(f"One token, after {length:,} of context", peers.interleave(ways, prompts, args.rounds))


def copying(args, model, complete):
    """Where drafts from the prompt pay. llama.cpp runs with its defaults, which make none."""
    steps = 3 * STEPS

    def llama_step(tokens):
        timings = complete(tokens, n_predict=steps + 1)["timings"]
        return timings["predicted_ms"] / 1000 / (timings["predicted_n"] - 1)

    ways = {"sayso": lambda t: 1 / model.generate(t, max_tokens=steps + 1).timing.decode_tokens_per_second}
    states = peers.workload(args.workloads, "triage-28")[1]
    prompts = (
        prompt_tokens(model.jobs.engine, f"Correct any spelling mistakes in this text:\n\n{s}")
        for s in states
    )
    ways |= {"llama.cpp Q8_0": llama_step} if complete else {}
    peers.report("One token, when correcting a text", peers.interleave(ways, prompts, args.rounds))


def constrained(args, model, complete):
    schema, states = peers.workload(args.workloads, "triage-28")
    ours = []

    def write(state):
        ours.append(model.generate(writing_prompt(schema, state), json_schema=writing_schema(schema)))
        assert judge(schema, ours[-1].text).problem is None

    def llama_write(state):
        tokens = prompt_tokens(model.jobs.engine, writing_prompt(schema, state))
        assert (
            judge(schema, complete(tokens, grammar=peers.gbnf(schema), n_predict=1000)["content"]).problem
            is None
        )

    ways = {"sayso": write} | ({"llama.cpp Q8_0 under a grammar": llama_write} if complete else {})
    peers.report(
        "JSON under triage-28, prompt cached, whole call", peers.interleave(ways, states, args.rounds)
    )
    steps = [
        (out.timing.constraint_ms / (out.timing.total_ms - out.timing.first_token_ms)) for out in ours[1:]
    ]
    print(
        f"  sayso wrote {len(ours[-1].token_ids)} tokens in {ours[-1].usage.forward_passes} passes; "
        f"the constraint took {statistics.median(steps):.1%} of the steps' time"
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (decoding, copying, constrained)}
    parser = peers.arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    options = parser.parse_args()
    peers.describe_machine(options.threads)
    loaded = sayso.load(options.model, threads=options.threads)
    with peers.llama_cpp(options) as llama:
        for part in options.only:
            parts[part](options, loaded, llama)
