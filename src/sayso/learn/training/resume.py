"""What an unfinished run keeps beside its output, so that the same command can go on from there."""

import json
import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.numpy
from filelock import FileLock, Timeout

from sayso.arrays import Floats
from sayso.errors import SaysoError

FORMAT = 1

_RESTART = "Run it as it was, or start again with --restart."


class Resume:
    """Each part is a safetensors file, with its numbers and the run's stamp as JSON in its header."""

    def __init__(self, folder: Path, stamp: Mapping[str, str]) -> None:
        self.folder, self._stamp = folder, dict(stamp)

    def save(self, part: str, tensors: Mapping[str, Floats], numbers: Mapping[str, Any]) -> None:
        header = {"training_format": FORMAT, "stamp": self._stamp, "numbers": numbers}
        draft = self.folder / "draft"
        with draft.open("wb") as file:
            file.write(safetensors.numpy.save(dict(tensors), {"sayso": json.dumps(header)}))
            file.flush()
            os.fsync(file.fileno())
        draft.replace(self.folder / f"{part}.safetensors")

    def load(self, part: str) -> tuple[dict[str, Floats], dict[str, Any]] | None:
        path = self.folder / f"{part}.safetensors"
        if not path.exists():
            return None
        try:
            with safetensors.safe_open(path, "np") as file:
                header = json.loads(file.metadata()["sayso"])
                if header["training_format"] > FORMAT:
                    raise SaysoError(
                        f"{self.folder} is in training format {header['training_format']}, and this release "
                        f"reads up to {FORMAT}.",
                        "Upgrade sayso, or start again with --restart.",
                    )
                if changed := [name for name, value in self._stamp.items() if header["stamp"][name] != value]:
                    raise SaysoError(f"An unfinished run here had other {changed[0]}. {_RESTART}")
                return {name: file.get_tensor(name) for name in file.keys()}, dict(header["numbers"])  # noqa: SIM118
        except (ValueError, TypeError, KeyError, safetensors.SafetensorError) as error:
            raise SaysoError(f"{path} is damaged ({error}).", "Start again with --restart.") from None


@contextmanager
def open_resume(output: Path, stamp: Mapping[str, str], restart: bool) -> Iterator[Resume]:
    """It is deleted when the run ends well, or ends with nothing to keep."""
    folder = output.with_name(f".{output.name}.sayso-training")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock", timeout=0):
            for old in folder.glob("*.safetensors") if restart else ():
                old.unlink()
            finished = False
            try:
                yield Resume(folder, stamp)
                finished = True
            finally:
                if finished or not any(folder.glob("*.safetensors")):
                    shutil.rmtree(folder, ignore_errors=True)
    except Timeout:
        raise SaysoError(
            f"Another run is training {output}.", "Wait for it, or choose another name."
        ) from None
    except OSError as error:
        raise SaysoError(
            f"Cannot write {error.filename or folder}: {error.strerror}.",
            "Free some space, or choose another place.",
        ) from error
