"""A mock stands for Ray and its autoscaler."""

import sys
from unittest.mock import Mock

import pytest

import sayso
from sayso.label import workers
from sayso.label.labeller import Labeller, Shipment
from sayso.label.workers import WorkerPool, machines_for, room_for

GIB = 1 << 30
HEAD, SMALL = {"memory": 64 * GIB}, {"CPU": 8, "memory": 6 * GIB}
MODEL = Shipment("model", {})


def cluster(*machines):
    ray = Mock()
    ray.machines = list(machines)
    ray.nodes = lambda: [{"Alive": True, "Resources": has} for has in ray.machines]
    ray.available_resources = lambda: {k: sum(has.get(k, 0) for has in ray.machines) for k in ("CPU", "GPU")}
    ray.exceptions.RayError = RuntimeError
    return ray


def requests(ray):
    return [call.kwargs["bundles"] for call in ray.autoscaler.sdk.request_resources.call_args_list]


def test_a_cluster_scales_from_zero_and_is_released(monkeypatch):
    ray, said = cluster(HEAD, SMALL), []
    monkeypatch.setattr(workers.time, "sleep", lambda _: ray.machines.append(SMALL | {"GPU": 1}))
    pool = WorkerPool("auto", MODEL, workers=3, device="cuda", threads=2)
    with machines_for(ray, pool, said.append):
        assert requests(ray) == [[{"CPU": 2, "GPU": 1}] * 3] * 2
        assert room_for(ray, pool) == (1, 3, 0)
    assert requests(ray)[-1] == [] and "autoscaler" in said[0]


def test_a_cluster_that_never_grows_is_refused_in_the_end(monkeypatch):
    monkeypatch.setattr(workers.time, "sleep", lambda _: None)
    for address, asks in (("auto", True), ("local", False)):
        ray = cluster(HEAD)
        with (
            pytest.raises(sayso.SaysoError, match="has 1 CPU"),
            machines_for(ray, WorkerPool(address, MODEL), print),
        ):
            pass
        assert requests(ray)[-1:] == ([[]] if asks else [])


def test_workers_are_capped_by_memory_and_not_by_todays_machines():
    ray = cluster(HEAD, SMALL, SMALL)
    with machines_for(ray, WorkerPool("auto", MODEL), print):
        assert not requests(ray)
    assert room_for(ray, WorkerPool("auto", MODEL)) == (6, None, 2 * GIB)
    assert room_for(ray, WorkerPool("auto", MODEL, workers=10)) == (10, 10, 0)
    assert room_for(ray, WorkerPool("local", MODEL)) == (6, 6, 0)
    assert room_for(cluster({"CPU": 4, "memory": GIB}), WorkerPool("auto", MODEL)) == (1, None, GIB)


@pytest.mark.parametrize(("reserved", "device"), [([], "cpu"), ([3], None)])
def test_a_worker_uses_no_gpu_that_it_did_not_reserve(monkeypatch, reserved, device):
    monkeypatch.setitem(sys.modules, "ray", Mock(get_gpu_ids=lambda: reserved))
    monkeypatch.setattr(Shipment, "open", opened := Mock(side_effect=InterruptedError))
    with pytest.raises(InterruptedError):
        Labeller(MODEL, column="text")
    opened.assert_called_once_with("auto", "auto", device, 1)
    with pytest.raises(InterruptedError):
        WorkerPool("auto", MODEL).load(None)
    opened.assert_called_with("auto", "auto", "cpu", 1)
