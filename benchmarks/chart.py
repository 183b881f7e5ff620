"""Draws the README's chart from the tables of docs/benchmarks.md.

python benchmarks/chart.py > docs/chart.svg
"""

from collections.abc import Iterator
from html import escape
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "benchmarks.md"
WIDTH, HEIGHT, MARGIN, LABEL, BAR, LINE = 860, 318, 20, 158, 190, 22
OURS, THEIRS, INK, FAINT = "#2563eb", "#9ca3af", "#111827", "#4b5563"
PEER = "bart-large-mnli"


def table(corner: str) -> dict[str, list[float]]:
    """The rows, by their first cells, of the table whose first heading is `corner`."""
    (block,) = (b for b in PAGE.read_text("utf-8").split("\n\n") if b.startswith(f"| {corner} |"))
    rows = ([cell.strip() for cell in line.strip("|").split("|")] for line in block.splitlines()[2:])
    return {name: [float(cell.replace(",", "")) for cell in cells] for name, *cells in rows}


def text(x: float, y: float, words: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style and " "}{style}>{escape(words)}</text>'


def column(
    x: int, title: str, groups: dict[str, dict[str, float]], shown: str, full: float = 0
) -> Iterator[str]:
    """A whole bar is `full`, or else its group's largest value. Each group's first bar is sayso's."""
    yield text(x, y := 32, title, 'font-size="16" font-weight="600"')
    for heading, bars in groups.items():
        yield text(x, y := y + LINE + 14, heading, 'font-weight="600"')
        for number, (name, value) in enumerate(bars.items()):
            y, length = y + LINE, BAR * value / (full or max(bars.values()))
            yield text(x, y, name, f'fill="{FAINT}"')
            colour = THEIRS if number else OURS
            yield f'<rect x="{x + LABEL}" y="{y - 12}" width="{length:.0f}" height="15" fill="{colour}"/>'
            yield text(x + LABEL + length + 6, y, shown.format(value))


def chart() -> str:
    """The peer has the better of its two accuracies, and the shorter of its two times."""
    scores, rows = table("Accuracy beside the peer"), table("Milliseconds a row")
    calls = {name: times[0] for name, times in table("Milliseconds a call").items()}
    headings = {
        "The suite": "Nine tasks",
        "The panel": "Yes/no flags, balanced",
        "`hwu64`": "One of 64 options",
    }
    accuracy = {headings[name]: {"sayso": scores[name][1], PEER: max(scores[name][2:])} for name in headings}
    speed = {
        "28 fields of a ticket, on the same model": {
            "sayso": calls["sayso"],
            "transformers, batched": calls["Cache broadcasting, with its prompt cached too"],
            "llama.cpp, as JSON": calls["llama.cpp, writing the JSON"],
        },
        "One field, over the nine tasks": {"sayso": rows["The suite"][0], PEER: min(rows["The suite"][1:])},
    }
    note = "On 2 cores of an AMD Zen 3. Accuracy is on 30 or 40 rows of each public task, so it is rough."
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}"'
            f' font-family="system-ui, sans-serif" font-size="13" fill="{INK}">',
            f'<rect width="{WIDTH}" height="{HEIGHT}" rx="8" fill="#fff"/>',
            *column(MARGIN, "Accuracy with no labels (longer is better)", accuracy, "{:.2f}", full=1),
            *column(WIDTH // 2, "Time (shorter is better)", speed, "{:,.0f} ms"),
            text(MARGIN, HEIGHT - 16, note, f'font-size="12" fill="{FAINT}"'),
            "</svg>",
        ]
    )


if __name__ == "__main__":
    print(chart())
