"""Figures for `sayso serve`. It starts a server of its own on loopback, and loads only that.

    python benchmarks/serve.py clients [--shared] [--rounds N]
    python benchmarks/serve.py overload [--seconds N]
    python benchmarks/serve.py mixed

The texts are model-written.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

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


@contextmanager
def server(arguments):
    command = [sys.executable, "-m", "sayso", "serve", "--port", "0", "--quiet"]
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


def post(port, path, body):
    """An open connection whose answer has not been read."""
    connection = HTTPConnection("127.0.0.1", port, timeout=TIMEOUT)
    connection.request("POST", path, json.dumps(body), {"Content-Type": "application/json"})
    return closing(connection)


def ask(port, index):
    """The status of one request on a new connection, and its seconds."""
    began = time.perf_counter()
    try:
        with post(
            port, "/v1/systemone", {"state": TEXTS[index % len(TEXTS)], "questions": QUESTIONS}
        ) as sent:
            response = sent.getresponse()
            response.read()
            status = response.status
    except OSError as error:
        status = type(error).__name__
    return status, time.perf_counter() - began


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
        for index in range(min(int(rate * arguments.seconds), 100_000)):  # on a clock, whatever comes back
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

        def measure(title):
            seconds = []
            for index in range(12):
                time.sleep(0.1 + 0.03 * index)  # so that it arrives at any point of a pass
                status, taken = ask(port, index)
                if status != 200:
                    sys.exit(f"A short decision got {status}.")
                seconds.append(taken)
            print(
                f"{title}: median {1000 * statistics.median(seconds):,.0f} ms, longest {1000 * max(seconds):,.0f}"
            )

        closed_loop(port, 1, 8)
        measure("Alone")
        with post(port, "/v1/chat/completions", endless):
            measure("Beside a generation")
        with post(port, "/v1/systemone", long_state):
            measure(f"Beside a state of {len(long_state['state']):,} characters")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parts = {"clients": clients, "overload": overload, "mixed": mixed}
    parser.add_argument("part", choices=parts)
    parser.add_argument("--model")
    parser.add_argument("--shared", action="store_true", help="the shared layout, not isolated questions")
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--requests", type=int, default=48, help="in a round")
    parser.add_argument("--seconds", type=int, default=60)
    arguments = parser.parse_args()
    parts[arguments.part](arguments)


if __name__ == "__main__":
    main()
