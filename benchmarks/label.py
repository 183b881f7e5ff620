"""Figures for labelling a file.

    python benchmarks/label.py speed DATA    label against a loop over decide, and the share of reading and writing
    python benchmarks/label.py ray DATA      two one-thread actors against one process
    python benchmarks/label.py forms DATA    whether rewritten copies of a file give identical labels
    python benchmarks/label.py memory DATA   peak memory at 10,000 and 100,000 rows, with a tiny random model

DATA is a task's folder, with questions.json and train.jsonl: snips, for the published figures.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from unittest.mock import patch

import sayso
from sayso.label.decide import BatchDecider
from sayso.label.plan import LabelPlan
from sayso.label.run import LabelRun
from sayso.schema import read_schema
from sayso.tables import ReadOptions, open_table, write_table

# Linux's own record of the peak: getrusage would count what the parent had at the fork.
PEAK = """
import atexit, pathlib, re
from sayso.cli.main import main
atexit.register(lambda: print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]))
main()
"""


def read_texts(data: Path) -> list[str]:
    """Distinct, so that no speed comes from repeats."""
    lines = (data / "train.jsonl").read_text(encoding="utf-8").splitlines()
    return list(dict.fromkeys(json.loads(line)["state"].strip() for line in lines))


def write_csv(path: Path, texts, *, above=(("id", "text"),), encoding="utf-8", gaps=False, **dialect) -> Path:
    with path.open("w", newline="", encoding=encoding) as file:
        writer = csv.writer(file, **{"lineterminator": "\n"} | dialect)
        writer.writerows(above)
        for number, text in enumerate(texts):
            writer.writerows([(number, text), *[()] * gaps])
    return path


def converted(source: Path, form: str) -> Path:
    table, path = open_table(source), source.with_suffix(f".{form}")
    if path != source:
        write_table(path, table, [], ((row, ()) for row in table.rows()))
    return path


def speed(arguments, folder: Path) -> None:
    """Rounds alternate, since a machine's speed drifts. All but the model counts as reading and writing."""
    model, schema = sayso.load(arguments.model), read_schema(arguments.data / "questions.json")
    texts, size = read_texts(arguments.data), arguments.rows or 90
    looped = labelled = 0.0
    decide, deciding = BatchDecider.__call__, []

    def timed_decide(self, states):
        began = time.perf_counter()
        cells = decide(self, states)
        deciding.append(time.perf_counter() - began)
        return cells

    forms = ["csv", "jsonl", "parquet"]
    for index, form in enumerate(forms):
        rows = texts[index * size : (index + 1) * size]
        source = converted(write_csv(folder / f"in{index}.csv", rows), form)
        began = time.perf_counter()
        for text in rows:
            model.decide(text, schema)
        loop = time.perf_counter() - began
        deciding.clear()
        with patch.object(BatchDecider, "__call__", timed_decide):
            whole = model.label(source, schema, column="text", output=folder / f"out.{form}").seconds
        looped, labelled = looped + loop, labelled + whole
        print(
            f"{form}: loop {size / loop:.1f} rows/s, label {size / whole:.1f} ({loop / whole:.2f}x); "
            f"reading, saving and writing {1 - sum(deciding) / whole:.2%}"
        )
    total = size * len(forms)
    print(f"all: loop {total / looped:.1f} rows/s, label {total / labelled:.1f} ({looped / labelled:.2f}x)")


def ray(arguments, folder: Path) -> None:
    """Rates leave out starting: they count from the time when every model has finished a batch."""
    from sayso.label import ship
    from sayso.label.cluster import label_on_ray
    from sayso.label.workers import WorkerPool

    schema, size = read_schema(arguments.data / "questions.json"), arguments.rows or 400
    source = write_csv(folder / "in.csv", read_texts(arguments.data)[:size])

    def timed(name: str, run, models: int) -> None:
        marks, began = [], time.perf_counter()
        run(lambda done, _: marks.append((time.perf_counter(), done)))
        whole = time.perf_counter() - began
        marks = [mark for mark in marks if mark[1]][models - 1 :]
        # Whole turns of all the models, without the last batches, when some have nothing to do.
        (start, first), (end, last) = marks[0], marks[(len(marks) - 2) // models * models]
        print(f"{name}: {(last - first) / (end - start):.1f} rows/s; {whole:.0f} s in all for {size} rows")

    def on_ray(progress) -> None:
        run = LabelRun(LabelPlan(schema), source, column="text", output=folder / "ray.csv", progress=progress)
        label_on_ray(run, WorkerPool("local", ship(arguments.model), workers=2, threads=1))

    timed("Ray, two one-thread actors", on_ray, 2)
    timed(
        "one process, two threads",
        lambda progress: sayso.load(arguments.model, threads=2).label(
            source, schema, column="text", output=folder / "one.csv", progress=progress
        ),
        1,
    )
    print("identical output:", (folder / "ray.csv").read_bytes() == (folder / "one.csv").read_bytes())


def forms(arguments, folder: Path) -> None:
    model, schema = sayso.load(arguments.model), read_schema(arguments.data / "questions.json")
    texts = [text for text in read_texts(arguments.data) if text.encode("cp1252", "replace").count(b"?") == 0]
    size = arguments.rows or 10
    texts = [t for t in texts if not t.isascii()][: size // 2] + texts[: size - size // 2]
    clean = write_csv(folder / "clean.csv", texts)
    rewritten = {
        "semicolons": {"delimiter": ";"},
        "byte-order mark": {"encoding": "utf-8-sig"},
        "UTF-16": {"encoding": "utf-16"},
        "Windows-1252": {"encoding": "cp1252"},
        "CRLF": {"lineterminator": "\r\n"},
        "title": {"above": [("Requests in May",), (), ("id", "text")]},
        "empty rows": {"gaps": True},
        "untidy header": {"above": [("ID", " Text ")]},
    }
    copies = {
        name: (write_csv(folder / f"{name}.csv", texts, **how), None) for name, how in rewritten.items()
    }
    copies["no header"] = write_csv(folder / "bare.csv", texts, above=()), ReadOptions(header=False)
    copies |= {form: (converted(clean, form), None) for form in ("tsv", "jsonl", "json", "parquet")}
    copies["chosen sheet"] = converted(clean, "xlsx"), ReadOptions(sheet="Rows")
    warnings.simplefilter("ignore")  # the reader's notes

    def labels(path: Path, options: ReadOptions | None) -> list:
        column = "text" if options is None or options.header else "2"
        return model.label(path, schema, column=column, options=options).columns[2:]

    expected = labels(clean, None)
    differing = [name for name, copy in copies.items() if labels(*copy) != expected]
    print(
        f"{len(copies) - len(differing)} of {len(copies)} copies of {size} rows identical",
        *differing,
        sep="; ",
    )


def memory(arguments, folder: Path) -> None:
    """Every row is different in a filler column, and one state in `--every` is new."""
    model = arguments.model
    if model is None:
        sys.path.insert(0, str(Path(__file__).parent.parent))
        from tests.tiny import tiny_checkpoint

        model = tiny_checkpoint(folder / "tiny")
    texts, every = read_texts(arguments.data), arguments.every
    for form in arguments.formats:
        peaks = []
        for size in (arguments.rows or 10_000, 10 * (arguments.rows or 10_000)):
            path = folder / f"{form}{size}.csv"
            with path.open("w", newline="", encoding="utf-8") as file:
                states = (f"{i // every} {texts[i // every % len(texts)][:20]}" for i in range(size))
                rows = ((f"{i} {texts[i % len(texts)]}", state) for i, state in enumerate(states))
                csv.writer(file).writerows([("filler", "text"), *rows])
            command = ["label", converted(path, form), "-s", arguments.data / "questions.json", "-c", "text"]
            command += ["-m", model, "--threads", "1", "-o", folder / f"out{size}.{form}"]
            done = subprocess.run([sys.executable, "-c", PEAK, *command], capture_output=True, check=True)
            peaks.append(int(done.stdout) / 1024)
        print(
            f"{form}: {peaks[0]:.0f} MiB, then {peaks[1]:.0f} MiB ({peaks[1] / peaks[0] - 1:+.1%})",
            flush=True,
        )


def main() -> None:
    parts = {part.__name__: part for part in (speed, ray, forms, memory)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model")
    parser.add_argument("--rows", type=int)
    parser.add_argument("--every", type=int, default=10)
    parser.add_argument("--formats", nargs="+", default=["csv", "jsonl", "parquet"])
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        parts[arguments.part](arguments, Path(folder))


if __name__ == "__main__":
    main()
