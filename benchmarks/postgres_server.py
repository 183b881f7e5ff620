"""A throwaway PostgreSQL on loopback, for the tests and benchmarks.

    python benchmarks/postgres_server.py COMMAND...

runs a command with the server's URL in SAYSO_TEST_POSTGRES, and then stops the server. It uses a PostgreSQL that is
installed. Failing that it unpacks conda-forge's or Debian's into a folder, which installs no service.
"""

import contextlib
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

VARIABLE = "SAYSO_TEST_POSTGRES"
IS_ROOT = os.geteuid() == 0  # PostgreSQL refuses to run as root, and another user may not see root's checkout
UNPACKED = Path("/var/cache/sayso/postgres") if IS_ROOT else Path(__file__).parents[1] / ".venv/postgres"
_USUAL = ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin", "opt/homebrew/opt/postgresql*/bin")


def installed() -> Path | None:
    folders = [*map(Path, os.get_exec_path()), *(each for usual in _USUAL for each in Path("/").glob(usual))]
    return _first_server(folders)


def unpacked(folder: Path) -> Path | None:
    return _first_server([folder / "bin", *folder.glob(_USUAL[0])])


def _first_server(folders: list[Path]) -> Path | None:
    return next(
        ((each / "postgres").resolve().parent for each in folders if (each / "postgres").is_file()), None
    )


def unpack(folder: Path) -> Path:
    folder.parent.mkdir(parents=True, exist_ok=True)
    if conda := next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None):
        options = ["--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
        subprocess.run([conda, "create", *options, "--prefix", folder, "postgresql"], check=True)
    elif shutil.which("apt-get"):
        unpack_debians(folder)
    return unpacked(folder) or sys.exit(
        "The tests need PostgreSQL. Install it, or put micromamba on the PATH."
    )


def unpack_debians(folder: Path) -> None:
    def output(*command: str) -> str:
        environment = os.environ | {"LC_ALL": "C"}
        return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, env=environment).stdout

    if IS_ROOT:
        output("apt-get", "update", "-qq")
    server = re.findall(r"postgresql-\d+", output("apt-cache", "depends", "postgresql"))[0]
    plan = output("apt-get", "install", "--simulate", "--reinstall", "--no-install-recommends", server)
    with tempfile.TemporaryDirectory() as downloads:
        missing = re.findall(r"^Inst (\S+)", plan, re.MULTILINE)
        subprocess.run(["apt-get", "download", "-qq", *missing], cwd=downloads, check=True)
        for package in Path(downloads).iterdir():
            output("dpkg-deb", "--extract", str(package), str(folder))


@contextlib.contextmanager
def own_server(programs: Path) -> Iterator[str]:
    """Its superuser's URL."""
    with tempfile.TemporaryDirectory(prefix="sayso-postgres-", dir="/tmp") as name:
        folder, password = Path(name), secrets.token_hex(12)
        (folder / "password").write_text(password)
        for path in (folder, folder / "password") if IS_ROOT else ():
            shutil.chown(path, "nobody")
        libraries = os.pathsep.join(map(str, UNPACKED.glob("usr/lib/*-linux-gnu")))
        environment = {"PATH": os.defpath, "LC_ALL": "C", "LD_LIBRARY_PATH": libraries or str(programs)}
        user = {"user": "nobody", "group": 65534, "extra_groups": []} if IS_ROOT else {}

        def run(program: str, *arguments: str) -> None:
            command = [programs / program, "--pgdata", "data", *arguments]
            subprocess.run(
                command, cwd=folder, env=environment, stdout=subprocess.DEVNULL, check=True, **user
            )

        run(
            "initdb",
            "--username=postgres",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "-E",
            "UTF8",
            "--no-sync",
        )
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        settings = f"-h 127.0.0.1 -p {port} -k {folder} -c fsync=off -c autovacuum=off -c shared_buffers=32MB"
        run("pg_ctl", "start", "--log=log", "--timeout=300", f"--options={settings}")
        try:
            yield f"postgresql://postgres:{password}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "stop", "--mode=immediate")


def server() -> contextlib.AbstractContextManager[str]:
    """The one that this script has started around the process, or else a new one."""
    if url := os.environ.get(VARIABLE):
        return contextlib.nullcontext(url)
    return own_server(installed() or unpacked(UNPACKED) or unpack(UNPACKED))


if __name__ == "__main__":
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    with server() as url:
        sys.exit(subprocess.run(sys.argv[1:], env=os.environ | {VARIABLE: url}).returncode)
