"""Whether `sayso teach` keeps its promise, how soon it makes one, and how quick its page is.

    python benchmarks/teach.py stopping [--runs 1000] [--peek]
    python benchmarks/teach.py labels TASK [--runs 5] [--rows 900]
    python benchmarks/teach.py latency TASK [--rows 100000] [--presses 200]

`stopping` needs no model. TASK is a folder with questions.json and train.jsonl, whose gold answers the script types.
`labels` reads each text once, through sayso's cache. `latency` needs Playwright's Chromium.
"""

import argparse
import csv
import json
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from promise import MAX_ERROR, WORLDS, World

import sayso
from sayso.decide.fit import NEVER
from sayso.decide.head import softmax
from sayso.learn.example_reader import read_examples
from sayso.learn.field_fit import FieldFit, fit_and_test
from sayso.learn.heads import NO_LABEL
from sayso.learn.promise import RISK, Promise
from sayso.schema import Schema, read_schema
from sayso.teach.answers import AnswerCodes
from sayso.teach.finish import final_fit
from sayso.teach.session import Session
from sayso.teach.trial import BATCH, LAG, WARM_UP, Trial, chosen_among, labels_for
from sayso.teach.workspace import TeachSettings, open_workspace

PATIENCE, POOL = 1200, 1000  # the labels after which a simulated labeller gives up; the rows to choose among
LABELLERS = [(world, 0.0) for world in WORLDS] + [
    (replace(WORLDS[1], name="Hard, skipping half the slips"), 0.5)
]
MOST_LABELS, LEAST_ANSWERED = 300, 0.9
PAUSE_MS = 300  # between presses: faster than anyone reads
STOPWATCH = """
// From a key's press until the frame with another text has been painted.
window.waits = [], window.saves = [];
const text = () => document.querySelector(".text .words")?.textContent;
addEventListener("keydown", ({ timeStamp }) => {
  const before = text();
  const stop = () => waits.push(performance.now() - timeStamp);
  const look = () => (text() && text() !== before ? setTimeout(stop) : requestAnimationFrame(look));
  requestAnimationFrame(look);
}, true);
new PerformanceObserver((list) => {
  for (const { name, duration } of list.getEntries()) if (name.endsWith("teach/label")) saves.push(duration);
}).observe({ type: "resource" });
"""


def teach_until_told(
    world: World, skips: float, rng: np.random.Generator, peek: bool
) -> tuple[int, FieldFit | None]:
    """The product's plan and test, on made-up rows. The chosen ones are those that the last head was least sure of.

    The labeller skips a share of the rows that the last head gets wrong, as if they knew. With `peek`, every third
    batch is tested at the whole risk, as by someone who runs `fit` again and again.
    """
    data, promise, trial = world.draw(POOL + PATIENCE, rng), Promise(MAX_ERROR), Trial()
    chosen, logits, tests = list[int](), data.scores, {}
    for count in range(BATCH, PATIENCE, BATCH):
        if (labels := labels_for(WARM_UP + count, 0) + LAG) > PATIENCE:
            break
        for row in range(POOL + WARM_UP + count - BATCH, POOL + WARM_UP + count):
            skipped = logits[row].argmax() != data.labels[row] and rng.random() < skips
            tests[row] = None if skipped else int(data.labels[row])
        trial = trial.count(tests)
        if due := ((count, RISK) if count % (3 * BATCH) == 0 else None) if peek else trial.due(promise):
            order = softmax(logits[:POOL]).max(axis=1).argsort()
            unsure = order[~np.isin(order, chosen)].tolist()
            chosen += unsure[: round(chosen_among(labels)) - len(chosen)]
            rows = np.r_[chosen, POOL : POOL + WARM_UP + due[0]]
            known = [tests.get(row, 0) is not None for row in rows]
            own = replace(
                data.take(rows), labels=np.where(known, data.labels[rows], NO_LABEL), chosen=rows < POOL
            )
            found = fit_and_test(own, rows >= POOL + WARM_UP, replace(promise, risk=due[1]))
            if found.threshold != NEVER:
                return labels, found
            trial, logits = trial if peek else trial.after(*due), found.estimate.apply(data)
    return PATIENCE, None


def stopping(given: argparse.Namespace) -> None:
    print(
        "| Task | Runs | Told to stop | Median labels | Broke the promise | Mean answered |\n"
        + "| --- " * 6
        + "|"
    )
    runs, total = (given.runs or 1000) // len(LABELLERS), 0
    for seed, (world, skips) in enumerate(LABELLERS):
        rng, stops = np.random.default_rng(seed), []
        fresh = world.draw(100_000, rng)
        for _ in range(runs):
            labels, found = teach_until_told(world, skips, rng, given.peek)
            if found:
                _, answers, abstained = found.answers(fresh)
                stops.append(
                    (labels, (answers != fresh.labels)[~abstained].mean() > MAX_ERROR, 1 - abstained.mean())
                )
        labels, broken, answered = np.reshape(stops or [(0, 0, 0)], (-1, 3)).T
        total += int(broken.sum())
        cells = f"{np.median(labels):.0f} | {broken.sum():.0f} | {answered.mean():.2f}"
        print(f"| {world.name} | {runs} | {len(stops)} | {cells} |", flush=True)
    print(f"\nThe promise failed in {total} of {runs * len(LABELLERS)} runs.")


def write_input(path: Path, texts: list[str]) -> str:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("id", "text"), *enumerate(texts)])
    return str(path)


def task_rows(task: Path, count: int | None) -> tuple[Schema, dict[str, dict]]:
    """The schema, and each text's gold."""
    schema = read_schema(task / "questions.json")
    lines = (task / "train.jsonl").read_text("utf-8").splitlines()[:count]
    return schema, {
        row.text.strip(): row.gold for row in read_examples(list(map(json.loads, lines)), schema).rows
    }


def labels(given: argparse.Namespace) -> None:
    """It stops when the page says that enough is answered. The fit is then judged on the other random rows."""
    schema, gold = task_rows(given.task, given.rows or 900)
    reader, codes, reached = sayso.load(given.model).jobs.decider.reader, AnswerCodes(schema), 0
    print("| Seed | Labels | Answered, as shown | Other rows | Answered | Wrong |\n" + "| --- " * 6 + "|")
    for seed in range(given.runs or 5):
        with tempfile.TemporaryDirectory() as name:
            source = write_input(Path(name, "texts.csv"), list(gold))
            settings = TeachSettings(source, Path(name, "fit"), schema, max_error=MAX_ERROR, seed=seed)
            with open_workspace(settings) as workspace:
                session, count, shown = Session(workspace, reader), 0, 0.0
                while count < MOST_LABELS and shown < LEAST_ANSWERED:
                    queued = session.queue("script", [], 4)
                    for row in queued["rows"]:
                        answers = codes.answers(gold[row["parts"][0]["text"]])
                        session.label(queued["revision"], row["key"], "", answers)
                    while session.worker.step():
                        pass
                    status = session.status()
                    count, shown = (
                        status["labelled"],
                        min(field["answered"] or 0 for field in status["fields"]),
                    )
                    if not queued["rows"]:
                        break
                reached += shown >= LEAST_ANSWERED
                print(f"| {seed} | {count} | {shown:.3f} | {judged(session, gold)} |", flush=True)
    print(
        f"\n{reached} of {given.runs or 5} reached {LEAST_ANSWERED:.0%} answered within {MOST_LABELS} labels."
    )


def judged(session: Session, gold: dict[str, dict]) -> str:
    course = session.worker.course
    fit = final_fit(session.workspace, course.learner, course.store.rows, course.trials, promise=True)[0].fit
    texts = [row.text for row in session.workspace.draw.random if row.key not in course.store.rows]
    if not texts:
        return "0 | |"
    states, (name, field) = course.learner.states, next(iter(fit.fields.items()))
    readings = list(states.read(texts))
    scores = np.stack([reading[name].scores for reading in readings])
    answers, abstained = field.answers(scores, states.logits(fit.fields, name, readings))
    answered = ~abstained & ~states.unfamiliar(fit, readings)
    wrong = np.array(
        [fit.values[name][answer] != gold[text][name] for answer, text in zip(answers, texts, strict=True)]
    )
    return f"{len(texts)} | {answered.mean():.3f} | {wrong[answered].sum() / max(answered.sum(), 1):.3f}"


def latency(given: argparse.Namespace) -> None:
    """The real command and page. Its task must be one choice of up to nine options, which a digit answers."""
    from playwright.sync_api import sync_playwright

    schema, gold = task_rows(given.task, None)
    ((name, question),), texts = schema.items(), list(gold)
    digits = {option.value: str(number) for number, option in enumerate(question.options, 1)}
    rows = {f"{texts[n % len(texts)]} ({n})": texts[n % len(texts)] for n in range(given.rows or 100_000)}
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        page = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-gpu"]
        ).new_page()
        page.add_init_script(STOPWATCH)
        command = [sys.executable, "-m", "sayso", "teach", write_input(Path(folder, "texts.csv"), list(rows))]
        command += ["-s", given.task / "questions.json", "-o", Path(folder, "fit"), "--port", "0"]
        command += ["--model", given.model] if given.model else []
        began = time.perf_counter()
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                next(line for line in server.stderr if line.startswith("The model is loaded"))
                loaded = time.perf_counter()
                url = next(line for line in server.stderr if line.startswith("Teaching at")).split()[-1]
                words, busy = page.locator(".text .words"), 0
                page.goto(url)
                words.wait_for()
                shown = time.perf_counter()
                for _ in range(given.presses):
                    busy += page.request.get(f"{url}/teach/status").json()["working"] is not None
                    page.keyboard.press(digits[gold[rows[words.text_content()]][name]])
                    page.wait_for_timeout(PAUSE_MS)
                words.wait_for()
                waits, saves = page.evaluate("waits"), page.evaluate("saves")
                status = page.request.get(f"{url}/teach/status").json()
            finally:
                server.terminate()
    print(
        f"First text of {len(rows):,}: {shown - loaded:.2f} s after loading, {shown - began:.1f} s after the start."
    )
    for title, times in (("Key press to the next text", waits), ("Saving a label", saves)):
        median, slow = np.quantile(times, [0.5, 0.95])
        print(f"{title}: median {median:.0f} ms, 95th percentile {slow:.0f} ms, of {len(times)}.")
    tested = status["fields"][0]["tested"] if status["fields"] else 0
    print(
        f"The learner was busy at {busy} presses, and had measured {tested} of {status['labelled']} labels."
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=["stopping", "labels", "latency"])
    parser.add_argument("task", type=Path, nargs="?")
    parser.add_argument("--runs", type=int)
    parser.add_argument("--rows", type=int)
    parser.add_argument("--presses", type=int, default=200)
    parser.add_argument(
        "--peek", action="store_true", help="test again and again at the whole risk, to compare"
    )
    parser.add_argument("--model")
    given = parser.parse_args()
    globals()[given.part](given)


if __name__ == "__main__":
    main()
