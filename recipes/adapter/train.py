"""Trains a decision adapter. The same command continues a run that was stopped.

python -m recipes.adapter.train --data DATA --out runs/first
"""

import argparse
import math
import random
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, islice, pairwise
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from recipes.adapter.batches import NO_SHARE, Group, batches, with_verified
from recipes.adapter.learner import Design, Learner, read_tensors, write_tensors
from recipes.adapter.optimiser import Optimiser
from recipes.adapter.tasks import HARD_ROWS, ROWS, Task, kind_of, public_tasks, written_tasks
from sayso.checkpoint.chat import ChatTemplate
from sayso.checkpoint.source import DEFAULT_MODEL, find_checkpoint
from sayso.checkpoint.tokenizer import Tokenizer
from sayso.decide.adapter.untrained import untrained_format

_WARMUP_STEPS, _REPORT_STEPS = 20, 20
_SAMPLE_BATCHES = 36  # the readout starts from these
_DECAY_SHARE = 0.7  # of a stage of hard rows
_MAY_CHANGE = ("out", "cache", "threads", "minutes", "stop_at")  # when a run is continued


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument(
        "--data", type=Path, help="the public tasks; without it, only the written rows are used"
    )
    parser.add_argument("--rows", type=Path, default=ROWS, help="the written rows")
    parser.add_argument("--out", type=Path, required=True, help="the run's folder")
    parser.add_argument(
        "--cache", type=Path, default=Path("build/adapter-states"), help="for states' KV caches"
    )
    parser.add_argument(
        "--first-stage", type=int, default=500, help="cheaper steps at a flat rate, which verify no options"
    )
    parser.add_argument("--second-stage", type=int, default=500, help="steps in which the rate falls to 0")
    later = parser.add_argument_group("stages of hard rows", "Each flag takes a value for every such stage.")
    later.add_argument("--hard-rows", type=Path, nargs="+", default=HARD_ROWS, help="its folder")
    later.add_argument("--hard-steps", type=int, nargs="+", default=[800, 300])
    later.add_argument(
        "--review",
        type=float,
        nargs="+",
        default=[0.22, 0.1],
        help="the share of earlier tasks that it keeps",
    )
    parser.add_argument("--stop-at", type=int, help="save and stop after this step")
    parser.add_argument("--minutes", type=float, default=math.inf, help="save and stop after this long")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--yes-no-depth", type=int, default=21, help="the blocks that a yes/no question runs")
    parser.add_argument("--first-layer", type=int, default=8, help="the first block with a LoRA, from 0")
    parser.add_argument("--rank", type=int, default=8)
    parser.add_argument("--batch", type=int, default=56, help="texts and options in a step")
    parser.add_argument("--rate", type=float, default=3e-4, help="the LoRA's learning rate")
    args = parser.parse_args(arguments)
    if not len(args.hard_rows) == len(args.hard_steps) == len(args.review):
        parser.error("--hard-rows, --hard-steps and --review must have equally many values")
    return args


def losses(learner: Learner, batch: Sequence[Group]) -> Iterator[tuple[str, float, Tensor]]:
    """Each group's kind of question, its weight, and the log loss of each of its texts."""
    for group, (logits, verified) in zip(batch, learner.logits(batch), strict=True):
        kind = kind_of(group.question)
        sampled = logits if group.options else logits + torch.tensor([NO_SHARE, 1]).log()
        loss = functional.cross_entropy(sampled, torch.tensor(group.gold), reduction="none")
        if group.shared:  # such a block has many answers to few texts
            yield f"shared {kind}", 0.5, loss
        elif verified is None:
            yield kind, 1, loss
        else:
            yield kind, 0.5, loss
            yield f"verified {kind}", 1, -verified.log_softmax(1)[:, 0]


def stage_ends(args: argparse.Namespace) -> list[int]:
    """The last step of the second stage, and of each later one."""
    return list(accumulate([args.first_stage + args.second_stage, *args.hard_steps]))


def schedule(step: int, args: argparse.Namespace) -> float:
    """A warm-up, a flat stretch and a linear decay: over the first two stages, and again over each later one."""
    start, end = next(span for span in pairwise([0, *stage_ends(args)]) if step <= span[1])
    decay = _DECAY_SHARE * (end - start) if start else args.second_stage
    return min((step - start) / _WARMUP_STEPS, 1, (end - step + 1) / max(decay, 1))


def curriculum(tasks: Sequence[Task], args: argparse.Namespace) -> Iterator[tuple[float, list[Group]]]:
    """The batches of all stages."""
    yield from islice(batches(tasks, args.batch, args.seed), args.first_stage + args.second_stage)
    stages = zip(args.hard_rows, args.hard_steps, args.review, strict=True)
    for seed, (folder, steps, share) in enumerate(stages, args.seed + 1):
        hard = [task for task in written_tasks(folder) if not task.held_out]
        yield from islice(batches(hard + [replace(t, share=share) for t in tasks], args.batch, seed), steps)
        tasks = [*tasks, *hard]


def main(arguments: Sequence[str] | None = None) -> None:
    args, began = parse(arguments), time.monotonic()
    settings = {name: str(value) for name, value in vars(args).items() if name not in _MAY_CHANGE}
    resume_file = args.out / "resume.safetensors"
    saved, header = (
        read_tensors(resume_file) if resume_file.exists() else ({}, {"step": 0, "settings": settings})
    )
    if header["settings"] != settings:
        raise SystemExit(
            f"{args.out} holds a run with other settings: {header['settings']}. Choose another folder."
        )
    args.out.mkdir(parents=True, exist_ok=True)

    tasks = [task for task in written_tasks(args.rows) if not task.held_out]
    tasks += public_tasks(args.data) if args.data else []
    checkpoint = find_checkpoint(args.model)
    if not 0 <= args.first_layer < args.yes_no_depth < (layers := checkpoint.config["num_hidden_layers"]):
        raise SystemExit(
            f"--first-layer must be below --yes-no-depth, which for this model is below {layers}."
        )
    prompt = untrained_format(ChatTemplate(checkpoint, Tokenizer(checkpoint)))
    design = Design(args.model, checkpoint.fingerprint, prompt, args.yes_no_depth)
    learner = Learner(checkpoint, design, args.cache, args.threads)
    if saved:
        learner.weights = {
            n: t.clone() for n, t in sorted(saved.items()) if n.startswith(("layers.", "readout."))
        }
    else:
        torch.manual_seed(args.seed)
        first = islice(batches(tasks, args.batch, args.seed), _SAMPLE_BATCHES)
        groups = [group for _, batch in first for group in batch if not group.shared]
        choices = [group for group in groups if group.options][:_SAMPLE_BATCHES]
        learner.initialise(args.first_layer, args.rank, [g for g in groups if not g.options] + choices)
        learner.weights["readout.yes_bias"] += math.log(NO_SHARE)
    optimiser = Optimiser(
        {name: w.requires_grad_() for name, w in sorted(learner.weights.items())}, args.rate
    )
    optimiser.moments = {name: saved.get(name, zeros).clone() for name, zeros in optimiser.moments.items()}

    earlier = {name: saved[f"earlier.{name}"] for name in learner.weights if f"earlier.{name}" in saved}

    recent: dict[str, list[float]] = defaultdict(list)
    clock = time.process_time()
    remaining = islice(enumerate(curriculum(tasks, args), 1), header["step"], None)
    for step, (epochs, batch) in remaining:
        if step - 1 in stage_ends(args):
            earlier = learner.averaged(earlier)
            for name, weight in learner.weights.items():
                weight.detach().copy_(earlier[name])
        verifying = step > args.first_stage
        found = list(
            losses(
                learner, with_verified(batch, random.Random(f"{args.seed} {step}")) if verifying else batch
            )
        )
        (sum(weight * loss.sum() for _, weight, loss in found) / args.batch).backward()
        optimiser.step(step, schedule(step, args))
        for kind, _, loss in found:
            recent[kind] += loss.tolist()

        stopping = (
            step in (args.stop_at, stage_ends(args)[-1]) or time.monotonic() - began > 60 * args.minutes
        )
        if stopping or step % _REPORT_STEPS == 0:
            state = learner.weights | optimiser.moments | {f"earlier.{n}": w for n, w in earlier.items()}
            write_tensors(resume_file, state, {"step": step, "settings": settings})
            learner.save(args.out / "adapter.safetensors", earlier)
            means = ", ".join(f"{kind} {sum(own) / len(own):.3f}" for kind, own in sorted(recent.items()))
            speed = sum(map(len, recent.values())) / (time.process_time() - clock)
            print(
                f"step {step}, epoch {epochs:.2f}: loss {means}; {speed:.1f} answers a CPU second", flush=True
            )
            recent, clock = defaultdict(list), time.process_time()
        if stopping:
            return


if __name__ == "__main__":
    main()
