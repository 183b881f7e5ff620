"""One real Ray instance, on loopback, serves every test here."""

import ipaddress
import os
import shutil
import signal
import socket

import psutil
import pyarrow as pa
import pytest

import sayso
from sayso.label import cluster
from sayso.label.cluster import label_on_ray
from sayso.label.labeller import Labeller, ship
from sayso.label.plan import LabelPlan
from sayso.label.ray_start import ray_session
from sayso.label.run import LabelRun
from sayso.label.workers import WorkerPool
from sayso.schema import read_schema, to_yaml
from tests.label.labels import ADDED, StopError, decided, read_back, stop_after, text_file, texts
from tests.learn.tickets import SCHEMA, tickets
from tests.tables.files import cells


@pytest.fixture(scope="module")
def ray():
    with ray_session("local") as ray:
        yield ray


@pytest.fixture(scope="module")
def fitted(tiny_folder):
    """On the native runtime, which workers start soonest."""
    return sayso.load(tiny_folder, threads=1).fit(tickets(60), SCHEMA)


def label_run(source, output, fit=None, **keywords):
    return LabelRun(LabelPlan(SCHEMA, fit), source, column="text", output=output, **keywords)


def processes(word=""):
    """Those of this test run's own Ray instance."""
    found = []
    for process in psutil.Process().children(recursive=True):
        try:
            found += [process] if word in " ".join(process.cmdline()) else []
        except psutil.Error:
            continue
    return found


def test_a_killed_worker_loses_and_doubles_no_row(ray, fitted, tmp_path):
    rows = [*texts(200), "", *texts(50)]
    (folder := tmp_path / "in").mkdir()
    text_file(folder / "a.csv", rows[:150])
    text_file(folder / "b.csv", rows[150:])
    fitted.save(tmp_path / "fit")
    pool = WorkerPool("local", ship(tmp_path / "fit"), workers=2)
    shutil.rmtree(tmp_path / "fit")  # so the workers have only what was shipped
    killed, addresses = [], set()

    def kill_one(done, total):
        if not killed:
            for process in processes():
                for link in process.net_connections() if process.is_running() else ():
                    addresses.update(end.ip for end in (link.laddr, link.raddr) if end)
            killed.append((done, processes("MapWorker")[0].pid))
            os.kill(killed[0][1], signal.SIGKILL)

    summary = label_on_ray(label_run(folder, tmp_path / "ray.csv", fitted.jobs.fit, progress=kill_one), pool)
    assert killed[0][0] < 100
    assert [row["text"] for row in read_back(tmp_path / "ray.csv")] == rows
    assert (summary.rows, summary.decided, summary.empty) == (251, 200, 1)
    fitted.label(folder, column="text", output=tmp_path / "local.csv")
    assert (tmp_path / "ray.csv").read_bytes() == (tmp_path / "local.csv").read_bytes()

    assert addresses and all(ipaddress.ip_address(a.removeprefix("::ffff:")).is_loopback for a in addresses)
    assert not processes("dashboard.py")  # the process that would ask cloud metadata services


def test_the_command_resumes_a_local_run_in_rounds(ray, tiny_folder, tmp_path, monkeypatch, run):
    model = sayso.load(tiny_folder, threads=1)
    source, output = text_file(tmp_path / "in.csv", texts(60) * 2), tmp_path / "out.jsonl"
    with pytest.raises(StopError):
        model.label(source, SCHEMA, output=output, progress=stop_after(20))
    monkeypatch.setattr(cluster, "_ROUND_BATCHES", 2)
    monkeypatch.setattr(cluster, "_ROUND_BATCHES_PER_WORKER", 1)
    (tmp_path / "s.yaml").write_text(to_yaml(read_schema(SCHEMA)))
    assert "Resuming at w8a8" in run(f"label in.csv --ray auto -s s.yaml -o out.jsonl -m {tiny_folder}")[1]
    written = cells(output)[1:]
    assert [row[1] for row in written] == texts(60) * 2
    for row in written[::9]:
        assert list(row[2:]) == pytest.approx(decided(model, row[1]), abs=1e-4)


def test_the_class_works_in_a_users_own_pipeline(ray, fitted, tmp_path):
    import ray.data

    fitted.save(tmp_path / "fit")
    table = pa.table({"n": range(10), "Text": [None, *texts(9)]})
    found = (
        ray.data.from_blocks([table[:1], table[1:]])
        .map_batches(
            Labeller,
            fn_constructor_kwargs={"model": ship(tmp_path / "fit"), "column": "text"},
            compute=ray.data.ActorPoolStrategy(size=1),
            batch_format="numpy",
        )
        .take_all()
    )
    expected = fitted.label(table).to_pylist()
    assert sorted(found, key=lambda row: row["n"]) == [pytest.approx(row, abs=1e-4) for row in expected]


def test_the_class_takes_pandas_and_arrow(tiny_folder):
    labeller = Labeller(tiny_folder, SCHEMA, column="text")
    batch = pa.table({"text": texts(3)})
    assert labeller(batch).column_names == ["text", *ADDED]
    assert cells(labeller(batch.to_pandas())) == cells(labeller(batch))
    with pytest.raises(sayso.SaysoError, match="no column 'text'"):
        labeller({"other": ["a"]})


def test_a_workers_fault_is_one_line(ray, tiny_folder, tmp_path):
    run = label_run(text_file(tmp_path / "in.csv", texts(3)), tmp_path / "out.csv")
    with pytest.raises(sayso.SaysoError, match=r"^On a Ray worker: '\./absent' is not a folder[^\n]*$"):
        label_on_ray(run, WorkerPool("local", ship("./absent")))
    with pytest.raises(sayso.SaysoError, match="has 9,999 CPUs"):
        label_on_ray(run, WorkerPool("local", ship(tiny_folder), threads=9999))


def test_a_wrong_address_is_refused_at_once():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))  # ours, and not listening
        address = f"127.0.0.1:{unused.getsockname()[1]}"
        cases = {address: "No Ray cluster answers", f"ray://{address}": "Ray Client", "a.csv": "HOST:PORT"}
        for given, message in cases.items():
            with pytest.raises(sayso.SaysoError, match=message), ray_session(given):
                pass
