"""The app's results as HTML. Whatever a visitor or the model wrote is escaped."""

from html import escape

from sayso.cli.terminal import answer_label
from sayso.compare import Comparison, Finished, Text
from sayso.decide.answers import TagsAnswer

CSS = """
#schema textarea { font-family: var(--font-mono); }
#result .cards { display: grid; gap: 1rem; grid-template-columns: repeat(auto-fit, minmax(16rem, 1fr)); }
#result .cards { margin-bottom: 1rem; }
#result section { border: 1px solid var(--border-color-primary); border-radius: 8px; padding: 0 1rem 1rem; }
#result section, #result pre { overflow-wrap: anywhere; white-space: pre-wrap; }
#result .option { display: grid; gap: 0.5rem; grid-template-columns: 1fr 5rem 3.5rem; align-items: center; }
#result .option meter { width: 100%; }
#result .option output { text-align: right; }
"""
SHOWN_OPTIONS = 5
WAYS = {"free": "Writing JSON freely", "constrained": "Writing JSON under the schema", "decide": "Deciding"}


def heading(model):
    info = model.runtime.info
    return (
        "<h1>sayso</h1><p>A small language model gives only the answers that your schema allows. <b>Decide</b> "
        "gives their probabilities. <b>Race</b> times that against having the model write JSON. The schema is YAML "
        f"or JSON.</p><p>{escape(model.name)}, at {info.precision} on {info.device}</p>"
    )


def decision(schema, decided):
    cards = (_answer(name, schema[name], answer) for name, answer in decided.answers.items())
    return f'<div class="cards">{"".join(cards)}</div><p>Decided in {decided.timing.total_ms:,.0f} ms.</p>'


def _answer(name, question, answer):
    likeliest = sorted(answer.probabilities.items(), key=lambda pair: -pair[1])
    shown = likeliest if isinstance(answer, TagsAnswer) else likeliest[:SHOWN_OPTIONS]
    options = "".join(
        f'<div class="option"><span>{escape(answer_label(question, value))}</span>'
        f'<meter value="{probability:.4f}"></meter><output>{probability:.1%}</output></div>'
        for value, probability in shown
    )
    title = escape(f"{name}: {answer_label(question, answer.value)}")
    return f"<section><h3>{title}</h3>{options}</section>"


def race(schema, events):
    """The race as far as it has come."""
    if not events:
        return "<p>Caching each way's prompt, off the clock.</p>"
    cards = "".join(_way(way, events) for way in WAYS)
    ending = _disagreements(schema, events[-1]) if isinstance(events[-1], Comparison) else ""
    return f'<div class="cards">{cards}</div>{ending}'


def _way(way, events):
    text = "".join(event.text for event in events if isinstance(event, Text) and event.way == way)
    end = next((event for event in events if isinstance(event, Finished) and event.way == way), None)
    facts = ""
    if end:
        verdict = "It matches the schema." if end.matches_schema else f"It is wrong: {end.problem}."
        facts = (
            f"<p><b>{end.milliseconds:,.0f} ms</b>. Forward passes: {end.forward_passes:,}. "
            f"{'It ran out of tokens. ' * end.cut}{escape(verdict)}</p>"
        )
    return f"<section><h3>{WAYS[way]}</h3>{facts}<pre>{escape(text)}</pre></section>"


def _disagreements(schema, comparison):
    lines = [
        f"{name}: "
        + "; ".join(f"{answer_label(schema[name], value)} ({way})" for way, value in given.items())
        for name, given in comparison.disagreements.items()
    ]
    if not lines:
        return "<p>Wherever they gave an allowed answer, they agree.</p>"
    return f"<p>They disagree on:</p><ul>{''.join(f'<li>{escape(line)}</li>' for line in lines)}</ul>"
