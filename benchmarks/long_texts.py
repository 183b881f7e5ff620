"""What a text loses by being hidden in a long one.

DOCUMENTS is JSONL with a `name`, `schema`, `state` and `gold` in each row. Each TASK is a folder with questions.json
and test.jsonl. The other text is drawn from the states of the --filler files, and the hiding place is random.
"""

import argparse
import json
import random
import resource
import statistics
import time
from pathlib import Path

import sayso


def read_rows(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines() if line.strip()]


def hidden(text, fillers, words, seed):
    rng, paragraphs, count = random.Random(seed), [], 0
    for paragraph in rng.sample(fillers, len(fillers)):
        if count < words:
            paragraphs.append(paragraph)
            count += len(paragraph.split())
    if count < words:
        raise SystemExit(f"The filler has only {count:,} words.")
    paragraphs.insert(rng.randint(0, len(paragraphs)), text)
    return "\n\n".join(paragraphs)


def is_right(value, gold):
    """A string may hold under 35 characters more than its gold, in any case. A list's order does not count."""
    if isinstance(gold, str):
        return isinstance(value, str) and gold.lower() in value.lower() and len(value) < len(gold) + 35
    if isinstance(gold, dict):
        return isinstance(value, dict) and all(is_right(value.get(key), part) for key, part in gold.items())
    if isinstance(gold, list):
        found = isinstance(value, list) and len(value) == len(gold)
        return found and all(any(is_right(item, part) for item in value) for part in gold)
    return value == gold and isinstance(value, bool) == isinstance(gold, bool)


def compare(title, rows, answer, hide):
    """`answer` gives a result with `values`. Each row has a name, a state and its gold."""
    alone, within, seconds, tokens = [], [], 0.0, 0
    for number, row in enumerate(rows):
        short, began = answer(row, row["state"]), time.process_time()
        long = answer(row, hide(row["state"], number))
        seconds, tokens = seconds + time.process_time() - began, tokens + long.usage.tokens_run
        gold = row["gold"].items()
        pairs = {
            name: [is_right(each.values.get(name), value) for each in (short, long)] for name, value in gold
        }
        alone += [first for first, _ in pairs.values()]
        within += [second for _, second in pairs.values()]
        lost = [name for name, (first, second) in pairs.items() if first and not second]
        print(
            f"  {row.get('name', number)}: {long.windows} windows, lost {', '.join(lost) or 'none'}",
            flush=True,
        )
    print(
        f"{title}: alone {statistics.mean(alone):.3f}, hidden {statistics.mean(within):.3f}, of {len(alone)} values"
    )
    print(
        f"  {tokens / len(rows):,.0f} tokens run and {seconds / len(rows):.1f} CPU seconds for each long text"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=Path)
    parser.add_argument("--task", type=Path, nargs="+", default=[])
    parser.add_argument("--filler", type=Path, nargs="+", required=True)
    parser.add_argument("--words", type=int, default=10_000)
    parser.add_argument("--rows", type=int, default=8)
    parser.add_argument("--split", default="test")
    parser.add_argument("--model")
    parser.add_argument("--threads", type=int)
    args = parser.parse_args()
    states = (row["state"] for path in args.filler for row in read_rows(path)[:300])
    fillers = [max(state.values(), key=len) if isinstance(state, dict) else state for state in states]
    model = sayso.load(args.model, threads=args.threads)

    def hide(text, seed):
        return hidden(text, fillers, args.words, seed)

    if args.documents:
        rows = read_rows(args.documents)[: args.rows]
        compare("Documents", rows, lambda row, text: model.extract(text, row["schema"]), hide)
    for task in args.task:
        schema = {"questions": json.loads((task / "questions.json").read_text(encoding="utf-8"))}
        rows = read_rows(task / f"{args.split}.jsonl")[: args.rows]
        compare(task.name, rows, lambda _, text, schema=schema: model.decide(text, schema), hide)
    print(f"Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10:,} MiB")


if __name__ == "__main__":
    main()
