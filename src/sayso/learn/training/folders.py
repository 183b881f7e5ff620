"""A trained encoder's folder, and the one beside it from which an unfinished run resumes."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import safetensors.numpy

from sayso import storage
from sayso.arrays import Floats
from sayso.checkpoint.folder import MARKERS
from sayso.decide.fit_folder import HEADS_GLOB
from sayso.errors import SaysoError
from sayso.learn import trained_labels
from sayso.messages import describe_error, joined, with_setting

FORMAT = 1

RESTART = with_setting("{}", "restart=True", "--restart")
_OPTIONAL_FILES = "fit.json", HEADS_GLOB, "special_tokens_map.json", "tokenizer_config.json"
# config.json is written after these.
_FILES = (
    *_OPTIONAL_FILES,
    MARKERS,
    trained_labels.FILE,
    "model.safetensors",
    "tokenizer.json",
)


def check_output(
    path: str | os.PathLike[str], overwrite: bool, *models: str | os.PathLike[str] | None
) -> Path:
    """Only an empty folder, or an earlier trained encoder that is none of the run's `models`, is written into."""
    folder = storage.user_path(path)
    resolved = Path(os.path.realpath(folder))
    if storage.is_unfinished(folder, _FILES):
        return resolved
    if storage.check_folder_destination(folder, "a trained encoder's folder", _is_trained):
        if resolved in {Path(os.path.realpath(storage.user_path(name))) for name in models if name}:
            raise SaysoError(f"{path} is a model that this run reads.", "Choose another name for the output.")
        if not overwrite:
            raise storage.exists_error(f"{path} holds a trained encoder.")
    return resolved


@contextmanager
def encoder_draft(folder: Path, inputs: Sequence[Path]) -> Iterator[Path]:
    """An old encoder loses its config first and gets the new one last, so a mix of the two never loads."""
    with storage.atomic_folder(folder, last="config.json", stale=_OPTIONAL_FILES, inputs=inputs) as draft:
        yield draft
        (folder / "config.json").unlink(missing_ok=True)


def _is_trained(folder: Path) -> bool:
    return (folder / MARKERS).is_file() and (folder / "model.safetensors").is_file()


class TrainingResume:
    """Each part is a safetensors file, with its numbers and the run's stamp as JSON in its header."""

    def __init__(self, folder: Path, stamp: Mapping[str, str], inputs: Sequence[Path]) -> None:
        self.folder, self._stamp, self._inputs = folder, dict(stamp), inputs

    def save(self, part: str, tensors: Mapping[str, Floats], numbers: Mapping[str, Any]) -> None:
        header = {"training_format": FORMAT, "stamp": self._stamp, "numbers": numbers}
        with storage.atomic_file(self.folder / f"{part}.safetensors", inputs=self._inputs) as draft:
            draft.write_bytes(safetensors.numpy.save(dict(tensors), {"sayso": json.dumps(header)}))

    def load(self, part: str) -> tuple[dict[str, Floats], dict[str, Any]] | None:
        path = self.folder / f"{part}.safetensors"
        if not path.exists():
            return None
        try:
            with safetensors.safe_open(path, "np") as file:
                header = json.loads(file.metadata()["sayso"])
                storage.check_format(self.folder, "training", header["training_format"], FORMAT)
                if changed := [name for name, value in self._stamp.items() if header["stamp"][name] != value]:
                    raise SaysoError(
                        f"An unfinished run here had other {changed[0]}.",
                        joined("Run it as it was, or start again with ", RESTART, "."),
                    )
                return {name: file.get_tensor(name) for name in file.keys()}, dict(header["numbers"])  # noqa: SIM118
        except (ValueError, TypeError, KeyError, safetensors.SafetensorError) as error:
            cause = f"{path} is damaged ({describe_error(error)})."
            raise SaysoError(cause, joined("Start again with ", RESTART, ".")) from None


def unfinished_teacher(output: Path) -> str | None:
    """The identity of an unfinished run's teacher. Damage is left for `TrainingResume` to report."""
    path = _resume_folder(output) / "teacher.safetensors"
    with (
        suppress(OSError, ValueError, TypeError, KeyError, safetensors.SafetensorError),
        safetensors.safe_open(path, "np") as file,
    ):
        return str(json.loads(file.metadata()["sayso"])["stamp"]["teaching"])
    return None


def _resume_folder(output: Path) -> Path:
    return output.with_name(f".{output.name}.sayso-training")


@contextmanager
def open_resume(
    output: Path, stamp: Mapping[str, str], restart: bool, inputs: Sequence[Path]
) -> Iterator[TrainingResume]:
    """It is deleted when the run ends well, or ends with nothing to keep."""
    folder = _resume_folder(output)
    with storage.writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        storage.restrict_to(folder, inputs)
        with storage.locked(folder / "lock") as held:
            if not held:
                raise SaysoError(f"Another run is training {output}.", "Wait for it, or choose another name.")
            for old in folder.glob("*.safetensors") if restart else ():
                old.unlink()
            finished = False
            try:
                yield TrainingResume(folder, stamp, inputs)
                finished = True
            finally:
                if finished or not any(folder.glob("*.safetensors")):
                    shutil.rmtree(folder, ignore_errors=True)
