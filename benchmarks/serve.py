"""Figures for `sayso serve`. It starts a server of its own on loopback, and loads only that.

    python benchmarks/serve.py clients [--shared] [--rounds N]
    python benchmarks/serve.py overload [--seconds N]
    python benchmarks/serve.py mixed
    python benchmarks/serve.py endure [--overloads N] [--seconds N] [--rest N] [--only KIND]

The texts are model-written.
"""

import argparse
import gzip
import itertools
import json
import random
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import psutil

import sayso

TEXTS = [
    "You charged my card twice this month.",
    "My parcel has been stuck at the depot since Monday.",
    "The app closes as soon as I open a project.",
    "Can I get a copy of last year's invoices?",
    "The box arrived crushed and two of the glasses were broken.",
    "I never get the email that resets my password.",
    "Why did the price of my plan go up without notice?",
    "Please send the order to my office instead.",
]
QUESTIONS = {
    "team": {
        "type": "choice",
        "instructions": "Which team should handle this?",
        "criteria": {"billing": None, "shipping": None, "technical": None},
    }
}
TIMEOUT = 10  # seconds, as System One's client has it
HEALTH_SECONDS = 0.2
GROWTH = 0.05


@contextmanager
def server(arguments, *flags):
    command = [sys.executable, "-m", "sayso", "serve", "--port", "0", "--quiet", *flags]
    if arguments.shared:
        command.append("--shared")
    if arguments.model:
        command += ["--model", arguments.model]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        try:
            for line in process.stderr:
                print(line, end="")
                if line.startswith("Serving"):
                    yield int(line.rpartition(":")[2]), psutil.Process(process.pid)
                    return
            sys.exit("The server did not start.")
        finally:
            process.terminate()


def post(port, path, body, timeout=TIMEOUT):
    """An open connection whose answer has not been read. A body of bytes is gzip."""
    connection = HTTPConnection("127.0.0.1", port, timeout=timeout)
    encoding, data = ("gzip", body) if isinstance(body, bytes) else ("identity", json.dumps(body))
    connection.request("POST", path, data, {"Content-Type": "application/json", "Content-Encoding": encoding})
    return closing(connection)


def get(port, path):
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request("GET", path)
        response = connection.getresponse()
        if response.status != 200:
            sys.exit(f"{path} answered {response.status}.")
        return response.read().decode()


def in_progress(port):
    return float(re.search(r"^sayso_requests_in_progress (.+)", get(port, "/metrics"), re.MULTILINE)[1])


def wait_for(port, requests):
    """Whether the server comes to have this many requests in progress."""
    for _ in range(100 * TIMEOUT):
        if in_progress(port) == requests:
            return True
        time.sleep(0.01)
    return False


def timed(port, path, body, timeout=TIMEOUT):
    """The status of one request on a new connection, and its seconds."""
    began = time.perf_counter()
    try:
        with post(port, path, body, timeout) as sent:
            response = sent.getresponse()
            response.read()
            status = response.status
    except OSError as error:
        status = type(error).__name__
    return status, time.perf_counter() - began


def ask(port, index):
    return timed(port, "/v1/systemone", {"state": TEXTS[index % len(TEXTS)], "questions": QUESTIONS})


def closed_loop(port, clients, requests):
    """Each client sends its next request as soon as it has an answer. Returns the latencies and the total."""
    began = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        statuses, seconds = zip(*pool.map(ask, itertools.repeat(port), range(requests)), strict=True)
    if set(statuses) != {200}:
        sys.exit(f"Not every request was answered: {Counter(statuses)}")
    return list(seconds), time.perf_counter() - began


def spread(seconds):
    median, high = 1000 * np.percentile(seconds, [50, 99])
    return f"median {median:,.0f} ms, p99 {high:,.0f} ms"


def clients(arguments):
    model = sayso.load(arguments.model)

    def in_process(index):
        began = time.perf_counter()
        decision = model.decide(TEXTS[index % len(TEXTS)], QUESTIONS, isolate=not arguments.shared)
        return decision.usage.tokens_run, time.perf_counter() - began

    with server(arguments) as (port, _):
        for index in range(len(TEXTS)):
            in_process(index)
            ask(port, index)
        closed_loop(port, 16, 16)
        latencies, totals = {1: [], 4: [], 16: []}, Counter()
        for _ in range(arguments.rounds):  # interleaved, since a machine's speed drifts
            for count in latencies:
                seconds, total = closed_loop(port, count, arguments.requests)
                latencies[count] += seconds
                totals[count] += total
        for count, seconds in latencies.items():
            rate = f"{len(seconds) / totals[count]:.1f} a second ({totals[1] / totals[count]:.2f}x)"
            print(f"{count} clients, {len(seconds)} requests: {rate}, {spread(seconds)}")

        tokens, own, extra = [], [], []
        for index in range(arguments.requests):
            time.sleep(0.02)  # the other process's threads spin for a moment after a pass
            run, seconds = in_process(index)
            time.sleep(0.02)
            extra.append(ask(port, index)[1] - seconds)
            tokens.append(run)
            own.append(seconds)
        print(f"In process: {statistics.mean(tokens):.0f} tokens a request, {spread(own)}")
        print(
            f"One client waits {1000 * statistics.median(extra):.1f} ms longer (median of {len(extra)} pairs)"
        )


def overload(arguments):
    with server(arguments) as (port, process), ThreadPoolExecutor(256) as pool:
        before, _ = closed_loop(port, 1, 8)
        capacity = arguments.requests / closed_loop(port, 16, arguments.requests)[1]
        rate, sent, memory = 10 * capacity, [], {}
        began = time.perf_counter()
        for index in range(
            min(int(rate * (arguments.seconds or 60)), 100_000)
        ):  # on a clock, whatever comes back
            time.sleep(max(0, began + index / rate - time.perf_counter()))
            sent.append(pool.submit(ask, port, index))
            if (tens := int(time.perf_counter() - began) // 10) not in memory:
                memory[tens] = process.memory_info().rss
        sending = time.perf_counter() - began
        results = [future.result() for future in sent]
        draining = time.perf_counter() - began - sending
        megabytes = ", ".join(f"{size / 1e6:,.0f}" for size in (*memory.values(), process.memory_info().rss))
        print(f"It serves {capacity:.1f} a second. Sent {len(sent):,} at {len(sent) / sending:.1f} a second.")
        for status, count in Counter(status for status, _ in results).items():
            seconds = [taken for each, taken in results if each == status]
            print(f"{status}: {count:,} requests, {spread(seconds)}, longest {max(seconds):.1f} s")
        print(f"Resident MB, every 10 s and at the end: {megabytes}")
        print(f"The queue emptied in {draining:.1f} s.")
        print(f"One client before: {spread(before)}. After: {spread(closed_loop(port, 1, 8)[0])}")


def mixed(arguments):
    """A short decision's latency while other work runs. That work is dropped by hanging up on it."""
    long_state = {"state": " ".join(TEXTS * 90), "questions": QUESTIONS}
    endless = {"messages": [{"role": "user", "content": "Count."}], "regex": "([0-9] ){1000}"}
    with server(arguments) as (port, _):

        def measure(title, beside):
            """Only a decision that the other work outlasted counts."""
            if not wait_for(port, beside):
                sys.exit(f"{title}: the other request was refused, or had already ended.")
            seconds = []
            for index in range(12):
                time.sleep(0.1 + 0.03 * index)  # so that it arrives at any point of a pass
                status, taken = ask(port, index)
                if status != 200:
                    sys.exit(f"A short decision got {status}.")
                if in_progress(port) < beside:
                    break
                seconds.append(taken)
            if not seconds:
                sys.exit(f"{title}: the other request was refused, or ended too soon.")
            median, longest = 1000 * statistics.median(seconds), 1000 * max(seconds)
            print(f"{title}, {len(seconds)} requests: median {median:,.0f} ms, longest {longest:,.0f} ms")

        closed_loop(port, 1, 8)
        measure("Alone", 0)
        with post(port, "/v1/chat/completions", endless):
            measure("Beside a generation", 1)
        wait_for(port, 0)
        with post(port, "/v1/systemone", long_state):
            measure(f"Beside a state of {len(long_state['state']):,} characters", 1)


def packed(body):
    return gzip.compress(json.dumps(body, separators=(",", ":")).encode())


def fresh_request(rng, oversized):
    """A kind, a path and a body. Texts and schemas are new each time, so every cache fills and turns over."""
    number = rng.randrange(10**6)
    text = f"Ticket {number}. " + " ".join(rng.choices(TEXTS, k=rng.choice([1, 2, 4, 16])))
    chat = {"messages": [{"role": "user", "content": text}], "max_tokens": 48}
    team = QUESTIONS["team"] | {"instructions": f"Which team should handle case {number}?"}
    form = {"type": "object", "properties": {f"item_{number}": {"type": "string", "maxLength": 30}}}
    requests = [
        ("decide", "/v1/systemone", {"state": text, "questions": QUESTIONS}),
        ("decide", "/decide", {"state": text, "schema": {"team": team}}),
        ("chat", "/v1/chat/completions", chat),
        ("chat", "/v1/chat/completions", chat | {"regex": f"[a-z ]{{20,80}}{number}", "stream": True}),
        ("extract", "/extract", {"state": text, "schema": form}),
        ("ask", "/ask", {"question": f"How many orders cost over {number}?", "max_tokens": 48}),
    ]
    stalling = "/v1/chat/completions", chat | {"regex": f"a{{{10**9 - number}}}"}
    return rng.choice(requests) if rng.random() > 0.01 else ("oversized", *rng.choice([*oversized, stalling]))


def crowd(port, seconds, seed, patient, oversized, only):
    """One client's requests. An impatient one hangs up within 3 s."""
    rng, end, results = random.Random(seed), time.monotonic() + seconds, []
    while time.monotonic() < end:
        kind, path, body = fresh_request(rng, oversized)
        if only not in (None, kind):
            continue
        status, taken = timed(port, path, body, 60 if patient else rng.uniform(0.05, 3))
        results.append((kind, status, taken, patient))
        time.sleep(rng.uniform(0, 1))
    return results


def probe_health(port, seconds):
    """It runs in a process of its own, so that it does not wait for the other clients' GIL."""
    end, latencies = time.monotonic() + seconds, []
    while (began := time.monotonic()) < end:
        get(port, "/health")
        latencies.append(time.monotonic() - began)
        time.sleep(0.05)
    return latencies


def endure(arguments):
    """Overloads in a row, of every kind of request, by clients of whom three in four hang up."""
    seconds, count = arguments.seconds or 15, arguments.clients
    oversized = [
        ("/decide", packed({"state": [[]] * 1_300_000, "schema": QUESTIONS})),
        ("/decide", packed({"state": "word " * 780_000, "schema": QUESTIONS})),
        ("/decide", packed({"state": " " * 50_000_000})),
        ("/v1/chat/completions", packed({"messages": [{"role": "user", "content": "a"}] * 33_000})),
    ]
    health, resting, results = [], [], defaultdict(list)
    with tempfile.TemporaryDirectory() as folder:
        (table := Path(folder, "orders.csv")).write_text("item,price\nlamp,40\ndesk,250\n")
        with server(arguments, "--db", f"shop={table}") as (port, process), ProcessPoolExecutor(1) as prober:
            print(f"At the start: {process.memory_info().rss / 1e6:,.0f} MB")
            for turn in range(arguments.overloads):
                probing = prober.submit(probe_health, port, seconds + arguments.rest)
                with ThreadPoolExecutor(count + len(oversized)) as pool:
                    for path, body in oversized:  # every overload has each, so that their memory compares
                        pool.submit(timed, port, path, body)
                    running = [
                        pool.submit(
                            crowd, port, seconds, turn * count + i, i % 4 == 0, oversized, arguments.only
                        )
                        for i in range(count)
                    ]
                    sizes = []
                    while not all(future.done() for future in [probing, *running]):
                        sizes.append(process.memory_info().rss / 1e6)
                        time.sleep(0.2)
                for kind, status, taken, patient in itertools.chain(*(f.result() for f in running)):
                    results[kind, str(status)].append(taken if patient else None)
                health += probing.result()
                resting.append(sizes[-1])
                memory = f"peak {max(sizes):,.0f} MB, then {sizes[-1]:,.0f} MB"
                print(
                    f"Overload {turn + 1}: {memory}; /health took up to {1000 * max(probing.result()):,.0f} ms"
                )
            if not wait_for(port, 0):
                sys.exit("Requests are still in progress, though their clients have gone.")
    for (kind, status), taken in sorted(results.items()):
        waited = [each for each in taken if each is not None]  # the impatient would bias these downwards
        print(
            f"{kind} {status}: {len(taken):,} requests"
            + (f"; the patient: {spread(waited)}" if waited else "")
        )
    late = sum(each > HEALTH_SECONDS for each in health)
    print(f"/health: {spread(health)}; {late} of {len(health):,} took over {1000 * HEALTH_SECONDS:.0f} ms")
    half = len(resting) // 2
    growth = max(resting[half:]) / max(resting[: half or 1]) - 1
    verdict = "has stopped growing" if growth < GROWTH else "is still growing"
    print(f"Memory {verdict}: its most in the later half is {growth:+.1%} on its most in the earlier half.")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = {"clients": clients, "overload": overload, "mixed": mixed, "endure": endure}
    parser.add_argument("part", choices=parts)
    parser.add_argument("--model")
    parser.add_argument("--shared", action="store_true", help="the shared layout, not isolated questions")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--requests", type=int, default=48, help="in a round")
    parser.add_argument("--seconds", type=int, help="of an overload: by default 60, and 15 for endure")
    parser.add_argument("--overloads", type=int, default=10)
    parser.add_argument("--rest", type=int, default=10, help="seconds after each overload")
    parser.add_argument("--clients", type=int, default=64, help="in endure")
    parser.add_argument(
        "--only", choices=["decide", "chat", "extract", "ask"], help="one kind of request, in endure"
    )
    arguments = parser.parse_args()
    parts[arguments.part](arguments)


if __name__ == "__main__":
    main()
