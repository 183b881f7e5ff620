"""The default number of threads, on made-up copies of /proc and /sys."""

import os

import pytest

from sayso.backends.threads import default_threads

V1 = {
    "proc/self/cgroup": "4:memory:/x\n2:cpu,cpuacct:/docker/abc\n",
    "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
}
V2 = {"proc/self/cgroup": "0::/pods/one\n"}
SIBLINGS = "sys/devices/system/cpu/cpu{}/topology/thread_siblings_list"


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        (V2 | {"sys/fs/cgroup/cpu.max": "200000 100000\n"}, 2),
        (V2 | {"sys/fs/cgroup/cpu.max": "max 100000\n"}, 8),
        (V2 | {"sys/fs/cgroup/cpu.max": "6400000 100000\n"}, 8),
        (V2 | {"sys/fs/cgroup/pods/one/cpu.max": "10000 100000\n"}, 1),
        (
            V2
            | {
                "sys/fs/cgroup/pods/one/cpu.max": "600000 100000",
                "sys/fs/cgroup/pods/cpu.max": "250000 100000",
            },
            3,
        ),
        (V1 | {"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "200000\n"}, 2),
        (V1 | {"sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1\n"}, 8),
        ({SIBLINGS.format(cpu): f"{cpu % 4},{cpu % 4 + 4}\n" for cpu in range(8)}, 4),
    ],
)
def test_threads_follow_the_affinity_and_the_quota(files, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert default_threads(tmp_path) == expected
