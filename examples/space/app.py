"""sayso as a Gradio app, for a Hugging Face Space on ZeroGPU or a CPU. SAYSO_MODEL names another model."""

import spaces  # isort: skip - on ZeroGPU it must patch PyTorch before anything else uses that

import threading
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from html import escape
from itertools import takewhile

import gradio as gr
import views

import sayso
from sayso.schema import read_schema, to_yaml
from sayso.schema.yaml_document import parse_yaml

MAX_CHARACTERS = 8000  # of a text, and of a schema: visitors wait for each other
MAX_QUESTIONS = 32
SAMPLES = {
    "support-triage": "You charged my card twice for the March invoice. Refund the second payment today, or I am "
    "cancelling.",
    "fraud-review": "A day-old account changed its email address, then bought ten gift cards in five minutes.",
    "code-security": "cursor.execute(\"SELECT * FROM users WHERE name = '\" + request.args['name'] + \"'\")",
}

# ZeroGPU has no GPU in this process. It keeps the weights, and moves them to one in a forked child for each
# function that is marked `spaces.GPU`, so only those may run the model. Elsewhere the mark does nothing.
model = sayso.load(device="cuda" if spaces.config.Config.zero_gpu else None)
_ = model.vocabulary  # built here once, and not by every child on a visitor's GPU time


@contextmanager
def explained():
    """Only a `gr.Error` reaches the visitor whole, and it is shown as HTML."""
    try:
        yield
    except sayso.SaysoError as error:
        raise gr.Error(escape(error.message("server")), print_exception=False) from None


@explained()
def checked(text, source):
    """The text and its schema. It runs before a GPU is asked for, so a slip costs no quota."""
    for name, value in (("text", text), ("schema", source)):
        if not (value and value.strip()):
            raise sayso.SaysoError(f"The {name} is empty.", "Write one, or choose a sample.")
        if len(value) > MAX_CHARACTERS:
            cause = f"The {name} has {len(value):,} characters, and the limit here is {MAX_CHARACTERS:,}."
            raise sayso.SaysoError(cause, "Shorten it.")
    schema = read_schema(source if source.lstrip().startswith("{") else parse_yaml(source).data, files=False)
    if len(schema.questions) > MAX_QUESTIONS:
        cause = f"The schema has {len(schema.questions):,} questions, and the limit here is {MAX_QUESTIONS}."
        raise sayso.SaysoError(cause, "Remove some.")
    return text, schema


@spaces.GPU(duration=20)
def run_decision(text, schema):
    with explained():
        return views.decision(schema, model.decide(text, schema))


@spaces.GPU(duration=60)
def run_race(text, schema):
    """The race has its own thread, so that drawing the page does not count in a way's time."""
    events, abandoned = [], threading.Event()
    with explained(), ThreadPoolExecutor(1) as pool:
        race = takewhile(lambda _: not abandoned.is_set(), model.compare(text, schema))
        running = pool.submit(events.extend, race)
        try:
            while wait([running], timeout=0.2).not_done:
                yield views.race(schema, events.copy())
        finally:
            abandoned.set()
        running.result()
    yield views.race(schema, events)


def decide(text, schema):
    return run_decision(*checked(text, schema))


def race(text, schema):
    yield from run_race(*checked(text, schema))


def sample(name):
    lines = to_yaml(read_schema(name, files=False)).splitlines()
    return SAMPLES[name], "\n".join(line for line in lines if not line.startswith("#")).strip()


with gr.Blocks(title="sayso", analytics_enabled=False) as demo:
    gr.HTML(views.heading(model))
    first = next(iter(SAMPLES))
    chosen = gr.Radio(list(SAMPLES), value=first, label="Sample")
    with gr.Row(equal_height=True):
        inputs = [
            gr.Textbox(value, label=label, lines=10, max_lines=10, autoscroll=False, elem_id=label.lower())
            for label, value in zip(("Text", "Schema"), sample(first), strict=True)
        ]
    with gr.Row():
        buttons = {decide: gr.Button("Decide", variant="primary"), race: gr.Button("Race")}
    result = gr.HTML(elem_id="result", min_height=100)
    chosen.change(sample, chosen, inputs, api_visibility="private")
    for action, button in buttons.items():  # one at a time, or a race would time the others' work too
        button.click(
            action, inputs, result, concurrency_id="model", concurrency_limit=1, show_progress="minimal"
        )

if __name__ == "__main__":
    demo.queue(max_size=32).launch(css=views.CSS, ssr_mode=False)
