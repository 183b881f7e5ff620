import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sayso.cli.main import COMMANDS
from sayso.cli.signals import stop_signals

SAYSO = [sys.executable, "-m", "sayso"]


def test_help_lists_every_command(run):
    out, _ = run("--help")
    assert all(f"\n  {name} " in out for name in COMMANDS)
    assert "and print where it is. models List" in " ".join(out.split())  # one sentence each


@pytest.mark.parametrize(
    ("command", "ending"),
    [
        ("decide two words", "(words). Put quotes around a text that has spaces. See: sayso decide --help"),
        ("export --model triage", ". See: sayso export --help"),
        ("nonesuch", "'nonesuch'. See: sayso --help"),
    ],
)
def test_a_slip_in_a_command_says_where_to_look(run, command, ending):
    assert run(command, status=2)[1].endswith(f"{ending}\n")


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_full_disk_behind_standard_output_is_one_line(unbuffered):
    with Path("/dev/full").open("w") as full:
        environment = os.environ | {"PYTHONUNBUFFERED": unbuffered}
        done = subprocess.run(
            [*SAYSO, "init"], stdout=full, stderr=subprocess.PIPE, text=True, env=environment
        )
    assert done.returncode == 2
    assert done.stderr == "sayso: Cannot write the output: the disk is full. Free some space and run again.\n"


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_stop_unwinds_the_command(run, monkeypatch, number):
    cleaned = []

    def load(*_, **__):
        try:
            signal.raise_signal(number)
        finally:
            signal.raise_signal(number)  # as an impatient supervisor would
            cleaned.append(True)

    monkeypatch.setattr("sayso.load", load)
    run("decide", "text", "--schema", "support-triage", status=128 + number)
    assert cleaned and signal.getsignal(number) == signal.SIG_DFL


def test_a_signal_that_nohup_ignores_stays_ignored():
    before = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with stop_signals() as received:
            signal.raise_signal(signal.SIGHUP)
        assert received == []
    finally:
        signal.signal(signal.SIGHUP, before)
