"""The command, its refusals, and the check that it makes."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from sayso import ContextError, SaysoError
from sayso.export import export, exporting, onnx_files
from tests.export.cases import ROWS, SCHEMA, TEXTS, load, manifest


def test_the_command_checks_the_users_rows_and_prints_the_agreement(sources, tmp_path, run):
    (tmp_path / "rows.csv").write_text("id,text\n1,Hello\n2,You charged me twice.\n3," + "~ " * 100 + "\n")
    command = f"export {sources / 'trained'} -o out --buckets 64 --threads 1"
    printed, _ = run(f"{command} --check rows.csv --column text --delimiter ,")
    assert "On 2 rows, 4 of 4 answers (100.0%) are the same" in printed
    assert "too long for the bundle: 1 row." in printed
    (tmp_path / "rows.jsonl").write_text("".join(json.dumps(row) + "\n" for row in ROWS))
    printed, _ = run(f"{command} --check rows.jsonl --limit 5 --json")
    agreement = json.loads(printed)["agreement"]
    assert (agreement["rows"], agreement["same"]) == (5, 10)
    assert manifest(tmp_path / "out")["check"] == agreement | {"device": "cpu"}


@pytest.mark.parametrize(
    ("source", "flags", "message"),
    [
        ("trained", "--format tflite", "Choose onnx or coreml"),
        ("trained", "--buckets big", "Give lengths"),
        ("trained", "--buckets 0", "from 2 to 8,192"),
        ("trained", "--buckets 1024", "at most 512 tokens"),
        ("trained", "--precision int8", "Choose auto, fp32 or fp16"),
        ("trained", "--device gpu", "Leave out the device"),
        ("trained", "--format coreml --device tpu", "Choose from cpu, neural-engine"),
        ("trained", "--format coreml --device neural-engine --precision fp32", "only fp16"),
        ("trained", "--batch 4", "Leave out --batch"),
        ("trained", "--batch 100 --option-tokens 100", "at most 2,048"),
        ("trained", "--limit 3", "the table that --check names"),
        ("trained", "--check nowhere.csv", "nowhere.csv"),
        ("trained", "--buckets 8", "no state that it is checked on fits"),
        ("plain", "", "Run sayso fit or sayso train"),
        ("nowhere", "", "is not a folder"),
    ],
)
def test_a_refusal_is_one_line_and_leaves_nothing(sources, tmp_path, run, source, flags, message):
    _, errors = run(f"export {sources / source} -o {tmp_path / 'out'} --threads 1 {flags}", status=2)
    (line,) = errors.splitlines()
    assert message in line
    assert not list(tmp_path.iterdir())


def test_models_that_cannot_be_exported(tiny_model, tiny_t5_folder, marker_bundle, tmp_path):
    tiny_model.fit(ROWS, SCHEMA).save(tmp_path / "fit")
    for model, message in [
        (tmp_path / "fit", "fit cannot be exported"),
        (tiny_t5_folder, "does not support"),
        (marker_bundle, r"a bundle already\. Export .*modernbert"),
        (tiny_model, "name or folder"),
    ]:
        with pytest.raises(SaysoError, match=message):
            export(model, tmp_path / "out")


@pytest.mark.parametrize(("format", "library"), [("onnx", "onnx"), ("coreml", "coremltools")])
def test_a_missing_extra_is_named(sources, tmp_path, monkeypatch, format, library):
    monkeypatch.setitem(sys.modules, library, None)
    with pytest.raises(SaysoError, match=rf"\[{format}\]"):
        export(sources / "trained", tmp_path / "out", format)


def test_only_a_bundle_with_nothing_added_is_replaced(sources, trained_bundle, tmp_path):
    folder = shutil.copytree(trained_bundle, tmp_path / "bundle")
    (folder / "notes.txt").write_text("mine")
    for target, message in ((folder, "holds notes.txt"), (sources / "trained", "is not a bundle")):
        with pytest.raises(SaysoError, match=message):
            export(sources / "trained", target)
    (folder / "notes.txt").unlink()
    export(sources / "trained", folder, buckets=[96], threads=1)
    assert [path.name for path in folder.glob("*.onnx")] == ["model-96.onnx"]


def test_a_wrong_graph_is_caught_and_the_earlier_bundle_stays(sources, trained_bundle, tmp_path, monkeypatch):
    folder = shutil.copytree(trained_bundle, tmp_path / "bundle")
    monkeypatch.setattr(onnx_files._OnnxOperations, "gelu", lambda self, x: x)
    with pytest.raises(SaysoError, match=r"not written.*a probability differs"):
        export(sources / "trained", folder, buckets=[96], threads=1)
    assert list(tmp_path.iterdir()) == [folder]
    assert manifest(folder) == manifest(trained_bundle)


@pytest.mark.parametrize(("unused", "state"), [(256, "Hello"), (128, "~" * 150)], ids=["larger", "smaller"])
def test_a_bucket_that_no_row_needs_is_checked_too(sources, tmp_path, monkeypatch, unused, state):
    write = onnx_files._model

    def spoil(graph, g):
        if graph.inputs["input_ids"] == (1, unused):
            g.gelu = lambda x: x
        return write(graph, g)

    monkeypatch.setattr(onnx_files, "_model", spoil)
    with pytest.raises(SaysoError, match="a probability differs"):
        export(sources / "trained", tmp_path / "out", buckets=[128, 256], states=[state], threads=1)


def test_a_bucket_too_small_to_check_is_named(sources, tmp_path):
    found = export(sources / "trained", tmp_path / "out", buckets=[8, 64], states=TEXTS[:1], threads=1)
    assert found.notes == ["Not checked, as too small for the questions: the bucket of 8."]


def test_a_mounted_folder_is_refused_before_the_work(tmp_path, monkeypatch):
    monkeypatch.setattr("os.path.ismount", lambda path: path == tmp_path)
    with pytest.raises(SaysoError, match="is mounted"):
        export(tmp_path / "never read", tmp_path)


@pytest.mark.skipif(sys.platform == "darwin", reason="it reads /proc")
def test_no_graph_is_open_when_the_folder_is_renamed(sources, tmp_path, monkeypatch):
    """Windows refuses to rename a folder while a file in it is open."""
    rename, held = Path.rename, []

    def renaming(path, target):
        links = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
        held.append(f"{path}/" in Path("/proc/self/maps").read_text() + "".join(links))
        return rename(path, target)

    monkeypatch.setattr(Path, "rename", renaming)
    export(sources / "modernbert", tmp_path / "out", buckets=[128], threads=1)
    assert held and not any(held)


def test_what_a_killed_export_left_is_cleared(sources, tmp_path):
    (tmp_path / ".out.abc.sayso-partial" / "new").mkdir(parents=True)
    export(sources / "trained", tmp_path / "out", buckets=[64], threads=1)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


@pytest.mark.parametrize("private", ["config.json", "fit.json", "."])
def test_a_bundle_is_no_more_open_than_its_source(sources, tmp_path, private):
    source = shutil.copytree(sources / "trained", tmp_path / "source")
    (source / private).chmod(0o700 if private == "." else 0o600)
    folder = export(source, tmp_path / "bundle", buckets=[64], states=["Hi"], threads=1).folder
    assert not any(path.stat().st_mode & 0o077 for path in ([folder] if private == "." else folder.iterdir()))


@pytest.mark.parametrize("place", ["source", "cache/models--acme--tiny/snapshots/abc"])
def test_modes_that_nobody_chose_do_not_close_a_bundle(tiny_folder, tmp_path, place):
    (tmp_path / "cache").mkdir(0o700)
    (source := shutil.copytree(tiny_folder, tmp_path / place)).chmod(0o755)
    (source / "model.safetensors").chmod(0o600)
    folder = export(source, tmp_path / "bundle", buckets=[256], threads=1).folder
    (usual := tmp_path / "usual").touch()
    assert {path.stat().st_mode & 0o044 for path in (folder, *folder.iterdir())} == {
        usual.stat().st_mode & 0o044
    }


def test_heads_that_only_an_app_would_run_are_checked_too(sources, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_files._OnnxOperations, "rms_norm", lambda self, x, gain, epsilon: self.add(x, x))
    with pytest.raises(SaysoError, match="a probability differs"):
        export(sources / "sentence", tmp_path / "out", buckets=[64], threads=1)


def test_the_source_runs_in_full_precision(tiny_folder, tmp_path, monkeypatch):
    measure, seen = exporting.measure_agreement, []

    def watch(source, *rest):
        seen.append(source.engine.runtime.info.precision)
        return measure(source, *rest)

    monkeypatch.setattr(exporting, "measure_agreement", watch)
    assert export(tiny_folder, tmp_path / "out", buckets=[256], threads=1).agreement.largest_difference < 1e-4
    assert seen == ["fp32"]


def test_no_rows_that_fit_is_an_error_that_names_the_real_folder(sources, tmp_path):
    with pytest.raises(ContextError, match=rf"--buckets 8,\d+ .*-o {tmp_path / 'out'}$"):
        export(sources / "trained", tmp_path / "out", buckets=[8], threads=1)


def test_an_onnx_bundle_opens_on_the_plain_install(trained_bundle):
    script = (
        "import sys; sys.modules.update(dict.fromkeys(['torch', 'onnx', 'onnxruntime', 'coremltools']));"
        f"import sayso; print(sayso.load(sys.argv[1], threads=1).decide({TEXTS[0]!r}).values)"
    )
    found = subprocess.run([sys.executable, "-c", script, trained_bundle], capture_output=True, text=True)
    assert found.stdout.strip() == str(load(trained_bundle).decide(TEXTS[0]).values), found.stderr
