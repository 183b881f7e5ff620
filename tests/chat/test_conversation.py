import pytest

import sayso
from sayso.chat.conversation import Conversation
from sayso.chat.syntax import CallSyntax, call_syntax
from sayso.chat.tools import Offer
from sayso.checkpoint.chat import ChatTemplate
from sayso.checkpoint.folder import FolderCheckpoint
from sayso.checkpoint.tokenizer import Tokenizer
from tests.chat.talking import TOOL_TEMPLATE, call, weather
from tests.tiny import CHATML, tiny_tokenizer

USER = {"role": "user", "content": "Hi"}
CALLS = [sayso.ToolCall("weather", {"city": city}) for city in ("Oslo", "Rome")]
LOOP = [
    USER,
    sayso.ChatReply(None, "tool_calls", CALLS).message,
    CALLS[1].result("hot"),
    CALLS[0].result([0]),
]
TOOLS = Offer.of([weather]).tools


@pytest.fixture
def template(tmp_path):
    def make(source):
        tiny_tokenizer(tmp_path, "bytes", source)
        checkpoint = FolderCheckpoint("tiny", tmp_path)
        return ChatTemplate(checkpoint, Tokenizer(checkpoint))

    return make


@pytest.mark.parametrize(
    "source",
    [
        TOOL_TEMPLATE,
        [{"name": "default", "template": CHATML}, {"name": "tool_use", "template": TOOL_TEMPLATE}],
    ],
)
def test_the_checkpoints_own_tool_template_is_used_with_results_in_the_calls_order(template, source):
    prompt = Conversation.of(LOOP).render(template(source), TOOLS)
    assert call("weather", '{"city": "Oslo"}') + ";" + call("weather", '{"city": "Rome"}') in prompt
    assert prompt.index("Tools: ") < prompt.index("tool\n[0]") < prompt.index("tool\nhot")


def test_without_one_tools_are_told_in_words(template):
    prompt = Conversation.of(LOOP).render(template(CHATML), TOOLS)
    assert '"description": "The weather in a city."' in prompt
    assert '{"name": "weather", "arguments": {"city": "Oslo"}}\n{"name": ' in prompt
    assert "user\nweather returned: [0]\nweather returned: hot<|im_end|>" in prompt


def test_a_calls_syntax_is_read_from_the_template(template):
    own = call_syntax(template(TOOL_TEMPLATE))
    assert (own.opening, own.middle) == ('<think>{"name": "', '", "arguments": ')
    assert (own.between, own.native) == ('}</think>;<think>{"name": "', True)
    single = TOOL_TEMPLATE.replace("';' if", "raise_exception('One at a time') if")
    assert call_syntax(template(single)).between is None
    not_json = TOOL_TEMPLATE.replace(
        "call.function | tojson", "call.function.name ~ call.function.arguments | xmlattr"
    )
    assert call_syntax(template(not_json)) == call_syntax(template(CHATML)) == CallSyntax()


@pytest.mark.parametrize(
    "source",
    [
        CHATML,
        None,
        CHATML.replace("in messages", "in messages if message.role != 'system'"),
        "{% for m in messages[1:] if m.role == 'system' %}{{ raise_exception('First!') }}{% endfor %}"
        + CHATML,
    ],
)
def test_no_name_and_no_instruction_is_dropped(template, source):
    messages = [
        {"role": "system", "content": "One."},
        {"role": "developer", "content": "Two."},
        USER | {"name": "Ada"},
        {"role": "assistant", "content": "Yes?"},
        {"role": "system", "content": "Three."},
        USER,
    ]
    prompt = Conversation.of(messages).render(template(source))
    assert [prompt.count(text) for text in ("One.", "Two.", "Three.", "Ada: Hi")] == [1] * 4


@pytest.mark.parametrize(
    ("messages", "fault"),
    [
        ([], "not empty"),
        (["Hi"], "Message 0: 'Hi' is not a message"),
        ([USER, {"role": "robot"}], "Message 1: There is no role 'robot'"),
        ([USER | {"image": 1}], "no key 'image'"),
        ([USER, CALLS[0].result("a")], "which no earlier message makes"),
        ([{"role": "assistant", "tool_calls": [{"id": "a"}]}], "not a tool call"),
    ],
)
def test_a_faulty_message_is_named(messages, fault):
    with pytest.raises(sayso.SaysoError, match=fault):
        Conversation.of(messages)
