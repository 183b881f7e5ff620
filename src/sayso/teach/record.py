"""What a teaching folder remembers besides its labels and its schema."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sayso.errors import SaysoError
from sayso.learn.promise import MinRecall
from sayso.messages import describe_error
from sayso.storage import check_format
from sayso.teach.trial import Standing, Trial

FORMAT = 1


@dataclass(frozen=True)
class History:
    """A question's trials, by a digest of all that each tests. They share one budget of risk."""

    trials: Mapping[str, Trial] = field(default_factory=dict)
    current: str | None = None  # None while the schema lacks the question

    @property
    def trial(self) -> Trial:
        return self.trials[self.current or ""]

    @property
    def risk(self) -> float:
        return min(trial.risk for trial in (Trial(), *self.trials.values()))

    def with_trial(self, trial: Trial) -> "History":
        return replace(self, trials={**self.trials, self.current or "": trial})

    def relabelled(self) -> "History":
        """Once its labels mean something else, no earlier trial can be carried on."""
        return History({"relabelled": replace(self.trial, risk=self.risk)}, "relabelled")

    def begin(self, digest: str, seen: frozenset[str], *, afresh: bool = False) -> "History":
        """Carries on with that trial, or starts it. No row that is `seen` by now, and not yet counted, tests it."""
        trial = Trial() if afresh else self.trials.get(digest, Trial())
        trial = replace(trial, risk=self.risk, seen=(trial.seen | seen).difference(trial.counted))
        return History({**self.trials, digest: trial}, digest)


@dataclass(frozen=True)
class Record:
    seed: int
    columns: tuple[str, ...] = ()
    max_error: float | None = None
    min_recall: MinRecall = field(default_factory=dict)
    given: str | None = None  # a digest of the schema that the command last named
    inputs: tuple[list[str], ...] = ()  # a sketch of each that was unlike those before it
    questions: Mapping[str, History] = field(default_factory=dict)
    confirmed: frozenset[str] = frozenset()  # the doubted labels that were right
    fits: tuple[str, ...] = ()  # digests of the last that were saved, which may be replaced
    outputs: Mapping[str, list[int] | None] = field(default_factory=dict)
    """The same for files, by their stamps."""

    def to_json(self) -> str:
        def plain(value: Any) -> Any:
            return sorted(value) if isinstance(value, frozenset) else vars(value)

        return json.dumps({"teach_format": FORMAT, **vars(self)}, default=plain) + "\n"


def read_record(path: Path) -> Record | None:
    try:
        stored = json.loads(path.read_bytes())
        check_format(path, "teaching", stored.pop("teach_format"), FORMAT)
        questions = {
            name: History({digest: _trial(own) for digest, own in each["trials"].items()}, each["current"])
            for name, each in stored["questions"].items()
        }
        typed = {"columns": tuple, "confirmed": frozenset, "fits": tuple, "inputs": tuple}
        return Record(
            **stored | {name: kind(stored[name]) for name, kind in typed.items()} | {"questions": questions}
        )
    except FileNotFoundError:
        return None
    except (OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise SaysoError(
            f"{path} is damaged ({describe_error(error)}).",
            "Restore it, or delete it: the labels are kept, and the promise is then tested on new rows.",
        ) from None


def _trial(stored: Mapping[str, Any]) -> Trial:
    if (standing := stored["standing"]) is not None:
        taught = {key: (label, chosen) for key, (label, chosen) in standing["taught"].items()}
        standing = Standing(taught, standing["size"], standing["risk"])
    return Trial(
        stored["risk"], frozenset(stored["seen"]), stored["counted"], tuple(stored["sizes"]), standing
    )
