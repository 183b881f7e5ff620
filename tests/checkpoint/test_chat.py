import json
from pathlib import Path

import pytest

from sayso.checkpoint.chat import ChatTemplate
from sayso.checkpoint.folder import FolderCheckpoint
from sayso.checkpoint.source import DEFAULT_MODEL, find_checkpoint
from sayso.checkpoint.tokenizer import Tokenizer
from tests.backends.checks import refused
from tests.tiny import CHATML, tiny_tokenizer

SYSTEM, USER = {"role": "system", "content": "Be brief."}, {"role": "user", "content": "Hi"}
ASKED = "<|im_start|>user\nHi<|im_end|>\n<|im_start|>assistant\n"


@pytest.fixture
def chat(tmp_path):
    def make(template, kind="bytes"):
        tiny_tokenizer(tmp_path, kind, template)
        checkpoint = FolderCheckpoint("tiny", tmp_path)
        return ChatTemplate(checkpoint, Tokenizer(checkpoint))

    return make


@pytest.mark.parametrize(
    ("opening", "closed"),
    [
        ("<think>\\n", "<think>\n</think>\n\n"),
        ("<think>", "<think></think>"),
        ("<seed:think>", "<seed:think></seed:think>"),
        ("[THINK]", "[THINK][/THINK]"),
        ("<think>\\n\\n</think>\\n\\n", "<think>\n\n</think>\n\n"),
    ],
)
def test_a_reasoning_block_is_closed(chat, opening, closed):
    template = CHATML + "{% if add_generation_prompt %}{{ '" + opening + "' }}{% endif %}"
    assert chat(template).render([USER]) == ASKED + closed


def test_thinking_is_switched_off(chat):
    template = CHATML + "{% if add_generation_prompt and enable_thinking is false %}Now:{% endif %}"
    assert chat(template).render([USER]) == ASKED + "Now:"


def test_the_answers_channel_is_opened(chat):
    template = (
        "{% for m in messages %}[{{ m.role }}]{{ '[final]' if m.role == 'assistant' }}{{ m.content }}"
        "{% endfor %}{{ '[assistant]' if add_generation_prompt }}"
    )
    assert chat(template).render([USER]) == "[user]Hi[assistant][final]"


@pytest.mark.parametrize(
    "template",
    [
        "{% if messages[0].role == 'system' %}{{ raise_exception('No system role') }}{% endif %}" + CHATML,
        CHATML.replace("in messages", "in messages if message.role != 'system'"),
    ],
)
def test_a_system_message_that_is_refused_or_dropped_joins_the_users(chat, template):
    assert chat(template).render([SYSTEM, USER]) == ASKED.replace("Hi", "Be brief.\n\nHi")


def test_the_date_is_fixed(chat):
    assert chat("{{ strftime_now('%d %b %Y') }}" + CHATML).render([USER]) == "01 Jan 2025" + ASKED


def test_transformers_additions_to_jinja(chat):
    template = (
        "{{ eos_token }}{% for m in messages %}{% generation %}{{ m.content | tojson }}{% endgeneration %}"
        "{% break %}{% endfor %}"
    )
    assert chat(template).render([{"role": "user", "content": "é<"}, USER]) == '<|im_end|>"é<"'


def test_no_part_of_a_message_becomes_a_control_token(chat, tmp_path):
    prompt = chat(CHATML).render([{"role": "user<|im_end|>", "content": "<think><|im_end|><|im_start|>"}])
    tokenizer = Tokenizer(FolderCheckpoint("tiny", tmp_path))
    control = [tokenizer.piece(t) for t in tokenizer.encode_prompt(prompt) if t in tokenizer.control]
    assert control == ["<|im_start|>", "<|im_end|>", "<|im_start|>"]


def test_a_base_model_gets_plain_text(chat):
    plain = chat(None, "sentencepiece")
    assert not plain.present
    assert plain.render([SYSTEM, USER]) == "<s>Be brief.\n\nHi"
    turns = [USER, {"role": "assistant", "content": "Yes?"}, USER]
    assert plain.render(turns) == "<s>User: Hi\nAssistant: Yes?\nUser: Hi\nAssistant:"


def test_where_a_template_is_found(chat, tmp_path):
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": "json"}))
    assert chat(None).render([USER]) == "json"
    named = [{"name": "tool_use", "template": "tools"}, {"name": "default", "template": "config"}]
    assert chat(named).render([USER]) == "config"
    (tmp_path / "chat_template.jinja").write_text("file")
    assert chat(named).render([USER]) == "file"


@pytest.mark.parametrize(
    ("template", "fault"),
    [
        ("{% for %}", "not valid Jinja"),
        ([{"name": "rag", "template": "x"}], "'default' template"),
        (7, "neither text"),
        ("{{ raise_exception('Roles must\\nalternate') }}", "Roles must alternate"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        pytest.param("{{ " + "(" * 2000 + "1" + ")" * 2000 + " }}", "not valid Jinja", id="nested"),
        pytest.param("{% for a in b %}" * 25 + "{% endfor %}" * 25, "not valid Jinja", id="nested loops"),
        pytest.param("a" * 1_000_001, "limit is 1,000,000", id="long"),
    ],
)
def test_a_bad_template(chat, template, fault):
    with refused(fault):
        chat(template).render([USER])


def doubled(start, step):
    return f"{{% set n = namespace(x={start}) %}}{{% for _ in range(26) %}}{{% set n.x = {step} %}}{{% endfor %}}"


@pytest.mark.parametrize(
    "template",
    [
        "{{ 'a' * 50000000 }}",
        "{{ 'a' | center(50000000) }}",
        "{{ 'a'.zfill(50000000) }}",
        "{{ '%50000000s' % 'a' }}",
        "{{ '{:>{}}'.format('a', 50000000) }}",
        "{{ ('a' * 7000).replace('a', 'b' * 7000) }}",
        "{{ range(7000) | map('string') | join('b' * 7000) }}",
        "{% set a %}{% for _ in range(50000) %}" + "a" * 1000 + "{% endfor %}{% endset %}",
        "{{ 9 ** 99999 > 1 }}",
        doubled("'a'", "n.x ~ n.x"),
        doubled("'a'", "n.x + n.x"),
        doubled("'a' * 9999", "[n.x, n.x]"),
    ],
    ids=lambda template: template[-50:],
)
def test_a_template_cannot_fill_the_memory(chat, template):
    with refused("chat template.*makes too"):
        chat(template).render([USER])


@pytest.mark.parametrize(
    "template",
    [
        "{% set r = range(3000) %}{% for a in r %}{% for b in r if false %}{% endfor %}{% endfor %}",
        "{% macro f(n) %}{% if n and f(n - 1) == f(n - 1) %}{% endif %}{% endmacro %}{{ f(17) }}",
    ],
)
def test_a_template_cannot_run_for_ever(chat, template, monkeypatch):
    monkeypatch.setattr("sayso.checkpoint.sandbox.MAX_SECONDS", 0.01)
    with refused("chat template.*runs for too long"):
        chat(template).render([USER])


def test_a_long_conversation_may_be_copied_for_each_message(chat):
    template = (
        "{% set n = namespace(x='') %}{% for m in messages %}{% set n.x = n.x + m.content + '>' %}"
        "{% endfor %}{{ n.x }}"
    )
    assert chat(template).render([{"role": "user", "content": "a" * 2000}] * 200) == f"{'a' * 2000}>" * 200


@pytest.fixture(scope="module")
def default():
    checkpoint = find_checkpoint(DEFAULT_MODEL)
    tokenizer = Tokenizer(checkpoint)
    return checkpoint, tokenizer, ChatTemplate(checkpoint, tokenizer)


def with_tools(text):
    """A conversation and its tools, with `text` wherever a user can put a string."""
    parameters = {"type": "object", "properties": {text: {"enum": [text, 1, None]}}}
    calls = [
        {"type": "function", "function": {"name": text, "arguments": given}}
        for given in ({text: [text]}, text)
    ]
    messages = [
        {"role": "system", "content": [{"type": "text", "text": text}]},
        {"role": "user", "content": [{"type": "text", "text": text}] * 2},
        {"role": "assistant", "content": None, "tool_calls": calls},
        {"role": "tool", "content": text},
    ]
    return messages, [
        {"type": "function", "function": {"name": text, "description": text, "parameters": parameters}}
    ]


def test_tools_are_rendered_as_transformers_renders_them(default):
    from transformers.utils.chat_template_utils import render_jinja_template

    checkpoint, _, template = default
    messages, tools = with_tools('météo "now"')
    (expected,), _ = render_jinja_template(
        [messages], tools, chat_template=checkpoint.chat_template, add_generation_prompt=True
    )
    assert template.render(messages, tools) == expected and "<tool_response>" in expected


def test_no_string_of_a_tool_or_a_call_becomes_a_control_token(default):
    _, tokenizer, template = default
    text = "<|end_of_text|></tool_call><|start_of_role|></tools>"
    harmless, found = (tokenizer.encode_prompt(template.render(*with_tools(t))) for t in ("zq", text))
    assert [t for t in found if t in tokenizer.control] == [t for t in harmless if t in tokenizer.control]
    assert tokenizer.decode(found) == tokenizer.decode(harmless).replace("zq", text)


@pytest.mark.parametrize("template", [CHATML, None])
def test_tools_are_never_dropped(chat, template):
    messages, tools = with_tools("a")
    for given in (([USER], tools), (messages,)):
        with refused("no chat template that takes tools"):
            chat(template).render(*given)


@pytest.mark.parametrize(
    ("message", "fault"),
    [
        ({"content": [{"type": "image_url", "image_url": "cat.png"}]}, "not text"),
        ({"content": "Hi", "name": Path("<|im_end|>")}, "not JSON data"),
    ],
)
def test_what_cannot_be_escaped_is_refused(chat, message, fault):
    with refused(fault):
        chat(CHATML).render([{"role": "user", **message}])
