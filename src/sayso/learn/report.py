"""An evaluation as one HTML page. The template escapes everything that it is given."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from importlib.resources import files
from typing import TYPE_CHECKING

import jinja2

from sayso.learn.field_evaluation import FieldEvaluation, FieldRecord, MatchEvaluation
from sayso.learn.metrics import Outcome, error_by_coverage, reliability
from sayso.messages import worded_for

if TYPE_CHECKING:
    from sayso.learn.summary import FitSummary

_MATRIX = 12  # more options than this are listed as pairs instead
_PAIRS = 12
_POINTS = 400


def render_report(
    model: str,
    rows: int,
    notes: Sequence[str],
    figures: Mapping[str, FieldEvaluation | MatchEvaluation],
    records: Mapping[str, FieldRecord],
    summary: "FitSummary | None" = None,
) -> str:
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["percent"] = lambda share: "" if share is None else f"{share:.1%}"
    environment.filters["interval"] = lambda ends: "{:.1%} to {:.1%}".format(*ends) if ends else ""
    environment.filters["json"] = lambda value: json.dumps(value, ensure_ascii=False)
    template = environment.from_string(files(__package__).joinpath("report.html").read_text("utf-8"))
    fields = [
        {
            "name": name,
            "figures": figures[name],
            "fit": summary and summary.fields[name],
            "bins": reliability(record.outcomes),
            "confusion": _confusion(record),
            "mistakes": list(zip(figures[name].mistakes, record.mistakes, strict=True)),
            **_coverage(record.outcomes),
        }
        for name, record in records.items()
        if record.outcomes
    ]
    matches = {name: found for name, found in figures.items() if name not in records and found.rows}
    notes = [*notes, *(worded_for(warning, "command") for warning in summary.warnings)] if summary else notes
    opened = {n: own for n, own in summary.fields.items() if own.method == "calibration"} if summary else {}
    return template.render(model=model, rows=rows, notes=notes, fields=fields, matches=matches, opened=opened)


def _coverage(outcomes: Sequence[Outcome]) -> dict[str, object]:
    points = error_by_coverage(outcomes)
    points = points[::-1][:: -(-len(points) // _POINTS)][::-1]
    # The first few answers swing widely, and should not set the scale.
    highest = max(error for answered, error in points if answered >= 0.05)
    return {"curve": points, "top": next(top for top in (0.1, 0.2, 0.4, 0.6, 0.8, 1.0) if top >= highest)}


def _confusion(record: FieldRecord) -> dict[str, object]:
    counts = Counter((outcome.gold, outcome.answer) for outcome in record.outcomes)  # by label and answer
    used = {option for pair in counts for option in pair}
    options = [option for option in record.options if option in used or len(record.options) <= _MATRIX]
    pairs = [(pair, count) for pair, count in counts.most_common() if pair[0] != pair[1]]
    totals = Counter(outcome.gold for outcome in record.outcomes)
    drawn = options if len(options) <= _MATRIX else []
    return {"options": drawn, "counts": counts, "totals": totals, "pairs": pairs[:_PAIRS]}
