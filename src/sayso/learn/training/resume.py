"""What an unfinished run keeps beside its output, so that the same command can go on from there."""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import safetensors.numpy

from sayso.arrays import Floats
from sayso.errors import SaysoError
from sayso.messages import describe_error, joined, with_setting
from sayso.storage import atomic_file, check_format, locked, writing

FORMAT = 1

RESTART = with_setting("{}", "restart=True", "--restart")


class TrainingResume:
    """Each part is a safetensors file, with its numbers and the run's stamp as JSON in its header."""

    def __init__(self, folder: Path, stamp: Mapping[str, str]) -> None:
        self.folder, self._stamp = folder, dict(stamp)

    def save(self, part: str, tensors: Mapping[str, Floats], numbers: Mapping[str, Any]) -> None:
        header = {"training_format": FORMAT, "stamp": self._stamp, "numbers": numbers}
        with atomic_file(self.folder / f"{part}.safetensors") as draft:
            draft.write_bytes(safetensors.numpy.save(dict(tensors), {"sayso": json.dumps(header)}))

    def load(self, part: str) -> tuple[dict[str, Floats], dict[str, Any]] | None:
        path = self.folder / f"{part}.safetensors"
        if not path.exists():
            return None
        try:
            with safetensors.safe_open(path, "np") as file:
                header = json.loads(file.metadata()["sayso"])
                check_format(self.folder, "training", header["training_format"], FORMAT)
                if changed := [name for name, value in self._stamp.items() if header["stamp"][name] != value]:
                    raise SaysoError(
                        f"An unfinished run here had other {changed[0]}.",
                        joined("Run it as it was, or start again with ", RESTART, "."),
                    )
                return {name: file.get_tensor(name) for name in file.keys()}, dict(header["numbers"])  # noqa: SIM118
        except (ValueError, TypeError, KeyError, safetensors.SafetensorError) as error:
            cause = f"{path} is damaged ({describe_error(error)})."
            raise SaysoError(cause, joined("Start again with ", RESTART, ".")) from None


@contextmanager
def open_resume(output: Path, stamp: Mapping[str, str], restart: bool) -> Iterator[TrainingResume]:
    """It is deleted when the run ends well, or ends with nothing to keep."""
    folder = output.with_name(f".{output.name}.sayso-training")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        with locked(folder / "lock") as held:
            if not held:
                raise SaysoError(f"Another run is training {output}.", "Wait for it, or choose another name.")
            for old in folder.glob("*.safetensors") if restart else ():
                old.unlink()
            finished = False
            try:
                yield TrainingResume(folder, stamp)
                finished = True
            finally:
                if finished or not any(folder.glob("*.safetensors")):
                    shutil.rmtree(folder, ignore_errors=True)
