"""How often a bundle gives the same answer as its source.

    python benchmarks/bundles.py DATA [marker] [sentence] [scorer] [--encoder FOLDER]

DATA holds a folder per task, with questions.json, train.jsonl and test.jsonl. `marker` exports --encoder, which
was trained on --task, or else trains one briefly. It needs the onnx and coreml extras.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import sayso
from sayso.export import export

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
CAUSAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HEADING = (
    "| Source | Format | MB | Rows | Rows with every answer the same | Largest difference in a probability |\n"
    "| --- | --- | --- | --- | --- | --- |"
)


def agreement_lines(
    title: str,
    model: str | Path,
    states: Sequence[Any],
    schema: Any = None,
    *,
    replayed: int = 30,
    threads: int | None = None,
    **shape: Any,
) -> Iterator[str]:
    """A line under `HEADING` for each format. Core ML gets the first `replayed` states. `shape` is for `export`."""
    source = sayso.load(model, precision="fp32", threads=threads)
    scoring = "likelihood" if source.runtime.info.generates else "forks"
    expected = list(source.decide_many(states, schema, scoring=scoring))
    for format, count in (("onnx", len(states)), ("coreml", min(replayed, len(states)))):
        if not count:
            continue
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "bundle")
            made = export(model, folder, format, states=states[:1], schema=schema, threads=threads, **shape)
            bundle = sayso.load(folder, device=made.device, threads=threads)
            pairs = list(zip(bundle.decide_many(states[:count], schema), expected, strict=False))
        same = sum(found.values == right.values for found, right in pairs)
        difference = max(
            abs(found[name].probabilities[value] - probability)
            for found, right in pairs
            for name in right
            for value, probability in right[name].probabilities.items()
        )
        how = {"onnx": "ONNX", "coreml": "Core ML"}[format] + f", {made.precision}"
        if made.device == "replay":
            how += ", replayed"
        yield f"| {title} | {how} | {made.bytes / 1e6:.0f} | {count} | {same / count:.1%} | {difference:.1g} |"


def read_rows(task: Path, split: str, count: int) -> list[dict]:
    return [
        json.loads(line) for line in (task / f"{split}.jsonl").read_text("utf-8").split("\n")[:-1][:count]
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("parts", nargs="*", default=["marker", "sentence", "scorer"])
    parser.add_argument("--encoder", type=Path, help="a trained encoder")
    parser.add_argument("--task", default="cebab-restaurant", help="what it was trained on")
    parser.add_argument("--causal", default=CAUSAL)
    parser.add_argument("--rows", type=int, default=300)
    parser.add_argument("--replayed", type=int, default=30, help="the rows for Core ML")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    if unknown := set(args.parts) - {"marker", "sentence", "scorer"}:
        parser.error(f"there is no part {unknown.pop()}")

    def show(title: str, model: str | Path, task: Path, **shape: Any) -> None:
        states = [row["state"] for row in read_rows(task, "test", args.rows)]
        settings = {"replayed": args.replayed, "threads": args.threads} | shape
        for line in agreement_lines(
            f"{title}, `{task.name}`", model, states, task / "questions.json", **settings
        ):
            print(line, flush=True)

    print(HEADING)
    with tempfile.TemporaryDirectory() as scratch:
        if "marker" in args.parts:
            task, folder = args.data / args.task, args.encoder or Path(scratch, "trained")
            if args.encoder is None:
                command = ["train", task / "train.jsonl", "-s", task / "questions.json", "-o", folder]
                command += ["--minutes", "3", *(["--threads", str(args.threads)] if args.threads else [])]
                subprocess.run([sys.executable, "-m", "sayso", *command], check=True, stdout=sys.stderr)
            show("Trained encoder", folder, task)
        if "sentence" in args.parts:
            task, folder = args.data / "banking77", Path(scratch, "fitted")
            with warnings.catch_warnings(action="ignore"):
                encoder = sayso.load(ENCODER, threads=args.threads)
                encoder.fit(read_rows(task, "train", 1000), task / "questions.json").save(folder)
            show("Sentence encoder's head", folder, task, buckets=[64, 256])
        if "scorer" in args.parts:
            title = args.causal.split("/")[-1]
            show(title, args.causal, args.data / "sms-spam", buckets=[128, 256], batch=2, option_tokens=8)


if __name__ == "__main__":
    main()
