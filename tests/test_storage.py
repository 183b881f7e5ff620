import errno
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from sayso import storage
from sayso.errors import SaysoError


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def mode(path):
    return path.stat().st_mode & 0o777


def write(path, text, **options):
    with storage.atomic_file(path, **options) as draft:
        draft.write_text(text)
    return path


def write_folder(folder, files, **options):
    with storage.atomic_folder(folder, **options) as draft:
        for name in files:
            (draft / name).parent.mkdir(exist_ok=True)
            (draft / name).write_text("new")


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing(tmp_path):
    path = write(tmp_path / "a", "old")
    with pytest.raises(SaysoError, match="the disk is full"), storage.atomic_file(path) as draft:
        draft.write_text("half")
        raise OSError(errno.ENOSPC, "No space")
    assert (names(tmp_path), path.read_text()) == (["a"], "old")


def test_a_link_keeps_pointing_at_the_new_file(tmp_path):
    (tmp_path / "link").symlink_to(real := write(tmp_path / "real", "old"))
    assert write(tmp_path / "link", "new").is_symlink()
    assert real.read_text() == "new"


def test_an_input_and_a_file_that_appears_meanwhile_are_kept(tmp_path):
    source = write(tmp_path / "in", "mine")
    with pytest.raises(SaysoError, match="is the input"):
        write(source, "lost", inputs=[source])
    with pytest.raises(SaysoError) as caught, storage.atomic_file(tmp_path / "out", overwrite=False) as draft:
        draft.write_text("ours")
        write(tmp_path / "out", "theirs")
    assert "overwrite=True" in str(caught.value)
    assert "--overwrite" in caught.value.message("command")
    assert (source.read_text(), (tmp_path / "out").read_text()) == ("mine", "theirs")


def test_an_output_is_no_more_open_than_its_input_or_the_file_it_replaces(tmp_path):
    (source := write(tmp_path / "in", "secret")).chmod(0o400)
    assert mode(write(tmp_path / "out", "a", inputs=[source])) == 0o600
    assert mode(write(tmp_path / "out", "b")) == 0o600
    write_folder(tmp_path / "f", ["a"], inputs=[source])
    write_folder(tmp_path / "f", ["a"])
    assert (mode(tmp_path / "f"), mode(tmp_path / "f/a")) == (0o700, 0o600)


@pytest.fixture
def open_umask():
    before = os.umask(0)
    yield
    os.umask(before)


@pytest.mark.usefixtures("open_umask")
def test_the_inputs_mode_holds_under_an_open_umask(tmp_path):
    (source := write(tmp_path / "in", "secret")).chmod(0o640)
    os.mkfifo(pipe := tmp_path / "pipe", 0o600)
    assert mode(write(tmp_path / "out", "a", inputs=[source, pipe, tmp_path / "gone"])) == 0o640
    write_folder(tmp_path / "f", ["sub/a"], inputs=[source])
    assert [mode(tmp_path / name) for name in ("f", "f/sub", "f/sub/a")] == [0o750, 0o750, 0o640]


@pytest.mark.usefixtures("open_umask")
def test_a_private_folder_keeps_its_files_private_elsewhere(tmp_path):
    (private := tmp_path / "private").mkdir(0o700)
    (source := write(private / "in", "secret")).chmod(0o644)
    assert mode(write(private / "out", "a", inputs=[source])) == 0o644
    assert mode(write(tmp_path / "out", "a", inputs=[source])) == 0o600


@pytest.mark.usefixtures("open_umask")
@pytest.mark.parametrize(("given", "expected"), [(0o640, 0o600), (0o664, 0o644), (0o604, 0o600)])
def test_another_group_gets_only_what_everyone_has(tmp_path, given, expected):
    class OfAnotherGroup(type(tmp_path)):
        def stat(self, **options):
            fields = list(super().stat(**options))
            fields[stat.ST_GID] += 1
            return os.stat_result(fields)

    (source := write(tmp_path / "in", "secret")).chmod(given)
    assert mode(write(tmp_path / "out", "a", inputs=[OfAnotherGroup(source)])) == expected


def test_a_folder_replaces_no_input(tmp_path):
    source = write(tmp_path / "b", "mine")
    with pytest.raises(SaysoError, match="is the input"):
        write_folder(tmp_path, "ab", inputs=[source])
    assert (names(tmp_path), source.read_text()) == (["b"], "mine")


def test_scratch_without_a_lock_file_is_cleared_beside_and_within_a_folder(tmp_path):
    for name in (".f.k3j_x9ab.sayso-partial", ".0a1b2c3d4e5f6071.sayso-partial", "f/.0a1b.sayso-partial"):
        (tmp_path / name / "draft").mkdir(parents=True)
    (tmp_path / ".orphan.sayso-partial.lock").touch()
    (tmp_path / ".mine.sayso-partial.bak").mkdir()
    write_folder(tmp_path / "f", ["a"])
    assert (names(tmp_path), names(tmp_path / "f")) == ([".mine.sayso-partial.bak", "f"], ["a"])


def test_an_existing_folder_keeps_its_other_files(tmp_path):
    write_folder(folder := tmp_path / "new/f", ["a.bin", "b.bin", "notes"])
    write_folder(folder, ["a.bin", "sub/c"], stale=["*.bin"])
    assert (names(folder.parent), names(folder)) == (["f"], ["a.bin", "notes", "sub"])


def test_the_last_file_is_moved_in_last(tmp_path, monkeypatch):
    moved = []
    monkeypatch.setattr(Path, "replace", lambda path, _: moved.append(path.name))
    for last in "ab":
        write_folder(tmp_path, "ab", last=last)
    assert moved == ["b", "a", "a", "b"]


def test_folder_destinations(tmp_path):
    def check(folder):
        return storage.check_folder_destination(folder, "a fit", lambda path: (path / "fit").exists())

    assert not check(tmp_path) and not check(tmp_path / "new/deep")
    write(tmp_path / "other", "")
    with pytest.raises(SaysoError, match="is not a fit"):
        check(tmp_path)
    with pytest.raises(SaysoError, match="Cannot make a folder"):
        check(tmp_path / "other/below")
    write(tmp_path / "fit", "")
    assert check(tmp_path)


def test_a_killed_runs_scratch_is_cleared_and_a_live_ones_is_not(tmp_path):
    script = (
        "import os, pathlib; from sayso.storage import scratch_folder\n"
        "with scratch_folder(pathlib.Path('a')) as folder:\n"
        "    if not os.fork(): raise SystemExit\n"
        "    os.wait()\n"
        "    os._exit(9 if folder.exists() else 1)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 9
    assert names(tmp_path) and storage.is_empty_folder(tmp_path)
    with storage.scratch_folder(tmp_path / "b") as first, storage.scratch_folder(tmp_path / "b"):
        assert mode(first) == 0o700
    assert names(tmp_path) == []


def test_clearing_follows_no_link(tmp_path):
    write_folder(kept := tmp_path / "kept", ["a"])
    (tmp_path / ".x.sayso-partial").symlink_to(kept)
    (tmp_path / ".y.sayso-partial").mkdir()
    (tmp_path / ".y.sayso-partial.lock").symlink_to(kept / "a")
    write(tmp_path / "out", "")
    assert (kept / "a").read_text() == "new"


@pytest.mark.filterwarnings("ignore:flock")
@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS])
def test_a_file_system_without_locks(tmp_path, monkeypatch, code):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr("fcntl.flock", flock)
    with storage.scratch_folder(tmp_path / "a") as live:
        assert write(tmp_path / "a", "text").read_text() == "text"
        assert live.exists()
    assert names(tmp_path) == ["a"]


def test_a_lock_has_one_holder(tmp_path):
    with storage.locked(tmp_path / "lock") as first, storage.locked(tmp_path / "lock") as second:
        assert (first, second) == (True, False)
    with storage.locked(tmp_path / "lock") as again:
        assert again


def test_user_paths():
    assert storage.user_path("~/a") == Path.home() / "a"
    for bad in ("", None, 3, "a\0b"):
        with pytest.raises(SaysoError, match="is not a path"):
            storage.user_path(bad)


def test_only_a_later_format_is_refused():
    for found in (1, 2, "3", None):
        storage.check_format("f", "fit", found, 2)
    with pytest.raises(SaysoError, match=r"fit format 3.*Upgrade"):
        storage.check_format("f", "fit", 3, 2)
