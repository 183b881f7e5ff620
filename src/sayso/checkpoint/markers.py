"""`marker.json`: what makes a checkpoint a marker encoder."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from sayso.checkpoint.digests import file_digest
from sayso.checkpoint.folder import MARKERS
from sayso.checkpoint.interface import Checkpoint
from sayso.errors import SaysoError
from sayso.schema import Choice, Question, YesNo
from sayso.storage import check_format

FORMAT = 2
TYPES = ("choice", "yes_no", "score")


@dataclass(frozen=True)
class Markers:
    question_token: int
    option_token: int
    segments: bool = False  # whether the token type is 1 from the first question marker on
    temperatures: Mapping[str, float] = field(default_factory=dict)  # by question type; 1 where missing
    training: Mapping[str, Any] = field(default_factory=dict)  # plain JSON, for people; it changes no answer


def question_type(question: Question) -> str:
    return "choice" if isinstance(question, Choice) else "yes_no" if isinstance(question, YesNo) else "score"


def write_markers(markers: Markers, folder: Path) -> None:
    """It records the digests of the weights, which must be in the folder already."""
    digests = {path.name: file_digest(path) for path in sorted(folder.glob("model*.safetensors"))}
    stored = {"marker_format": FORMAT, **asdict(markers), "digests": digests}
    (folder / MARKERS).write_text(json.dumps(stored, indent=2) + "\n")


def read_markers(checkpoint: Checkpoint) -> Markers:
    stored = checkpoint.markers or {}
    version = stored.get("marker_format", 1)
    check_format(checkpoint.name, "marker", version, FORMAT)
    markers = Markers(
        stored.get("question_token", -1),
        stored.get("option_token", -1),
        stored.get("segments", False),
        stored.get("temperatures", {}),
        stored.get("training", {}),
    )
    tokens, size = (markers.question_token, markers.option_token), checkpoint.config.get("vocab_size")
    sound = {
        "marker_format": type(version) is int,
        "markers": all(type(t) is int and 0 <= t < (size if type(size) is int else math.inf) for t in tokens),
        "segments": type(markers.segments) is bool,
        "temperatures": isinstance(markers.temperatures, dict)
        and all(type(t) in (int, float) and 1e-6 < t < 1e6 for t in markers.temperatures.values()),
    }
    if faults := [part for part, right in sound.items() if not right]:
        raise SaysoError(
            f"The {MARKERS} of {checkpoint.name} is damaged (see its {faults[0]}).",
            "Restore it, or train again.",
        )
    return markers
