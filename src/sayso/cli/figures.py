"""Prints the figures of `eval`, `fit` and `train`."""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from sayso.cli.terminal import note, print_table, printable
from sayso.learn.metrics import Figures, Interval
from sayso.messages import quantity, show, show_all

if TYPE_CHECKING:
    from sayso.learn.summary import FieldSummary, FitSummary

_OPTIONS = 12  # per field; --json and --report have them all


def figure(number: float | None, spec: str = ".1%") -> str:
    return "" if number is None else format(number, spec)


def interval(ends: Interval | None) -> str:
    return "" if ends is None else "{:.0%}-{:.0%}".format(*ends)


def print_options(fields: Mapping[str, Figures]) -> None:
    """Each option's precision and recall. Of many options, it shows those that are most often missed."""
    rows = []
    for name, figures in fields.items():
        options = figures.options
        worst = set(
            sorted(options, key=lambda key: (options[key].recall is None, options[key].recall))[:_OPTIONS]
        )
        for number, (text, o) in enumerate(pair for pair in options.items() if pair[0] in worst):
            shares = figure(o.precision, ".0%"), interval(o.precision_interval), figure(o.recall, ".0%")
            found = figure(o.found, ".0%") if 0 < (figures.answered or 0) < 1 else ""
            rows.append(
                ["" if number else name, text, f"{o.labels:,}", *shares, interval(o.recall_interval), found]
            )
        if rest := len(options) - len(worst):
            rows.append(["", f"({rest:,} more, in --json)", *[""] * 6])
    if rows:
        print()
        headings = "labels", "precision", "95%\ninterval", "recall", "95%\ninterval", "found or\nabstained"
        print_figures(["field", "option", *headings], rows, text=2)


def print_figures(headings: Sequence[str], rows: Sequence[Sequence[str]], *, text: int = 1) -> None:
    """The first `text` columns hold text, and the rest numbers. A column with nothing in it is left out."""
    kept = [i for i in range(len(headings)) if any(row[i] for row in rows)]
    numeric = [position for position, i in enumerate(kept) if i >= text]
    cells = [[row[i] for i in kept] for row in rows]
    print_table([headings[i] for i in kept], cells, numeric, width=None if sys.stdout.isatty() else 200)


def print_summary(summary: "FitSummary") -> None:
    def change(field: "FieldSummary", name: str, spec: str) -> str:
        return " → ".join(figure(getattr(figures, name), spec) for figures in (field.before, field.after))

    columns = ("accuracy", ".1%"), ("log_loss", ".2f"), ("calibration_error", ".3f")
    rows = [
        [name, f.method, f"{f.labels:,}", *(change(f, *column) for column in columns)]
        for name, f in summary.fields.items()
    ]
    print_figures(["field", "method", "labels", "accuracy", "log loss", "calib. error"], rows, text=2)
    print("\nThe figures are before → after, on rows that the fit had not seen.")
    print_options({name: f.after for name, f in summary.fields.items()})
    if promises := [line for name, f in summary.fields.items() for line in _promises(name, f)]:
        print("", *map(printable, promises), sep="\n")
    _print_offers(summary)
    for name, f in summary.fields.items():
        if f.rare:
            note(
                f"Field {show(name)} has too few labels for {show_all(f.rare, 5)}, so the fit overrules no text that "
                "looks like that. sayso sample --model finds more."
            )


def _promises(name: str, f: "FieldSummary") -> list[str]:
    lines = []
    if f.threshold is not None:
        least = f"a probability of {f.threshold:.1%} or more" if f.threshold else "any probability"
        lines.append(
            f"{name} answers at {least}: {figure(f.after.answered, '.0%')} of "
            f"{quantity(f.after.rows, 'held-out row')}, with {figure(f.after.answered_error or 0)} wrong."
        )
    for each in f.recalls:
        if each.cutoff is not None:
            flagged = f.after.options[each.option].answers / f.after.rows
            lines.append(
                f"{name} finds {each.min_recall * 100:g}% or more of the cases of {each.shown}, "
                f"by giving that answer from a probability of {min(each.cutoff, 0.5):.1%}: "
                f"on {flagged:.0%} of the rows."
            )
    return lines


def _print_offers(summary: "FitSummary") -> None:
    rows = [
        [
            "" if number else name,
            f"{offer.max_error * 100:g}%",
            f"{offer.answered:.0%}",
            "too many" if offer.labels_needed is None else f"{offer.labels_needed - f.labels:,}",
        ]
        for name, f in summary.fields.items()
        for number, offer in enumerate([o for o in f.offers if o.labels_needed] or f.offers[-1:])
    ]
    if rows:
        print("\nWhat could be promised, roughly:")
        print_figures(["field", "error", "answered", "more random labels"], rows)
