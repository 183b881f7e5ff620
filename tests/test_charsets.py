import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sayso.charsets import decode_text
from sayso.errors import SaysoError

FORMS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]


@pytest.mark.parametrize(
    "text", ["", "hi there", "un café", "Größe", "id,name\n1,José\n", "Não, é útil à população"]
)
def test_every_saved_form_gives_the_text(text):
    assert {decode_text(text.encode(form), "t") for form in FORMS} == {text}


@pytest.mark.parametrize("text", ["hi", "café"])
def test_a_tiny_text_is_read_or_if_it_is_unmarked_utf16_refused(text):
    for form in FORMS:
        if form in ("utf-16-le", "utf-16-be"):
            with pytest.raises(SaysoError, match="encoding="):
                decode_text(text.encode(form), "t")
        else:
            assert decode_text(text.encode(form), "t") == text


@pytest.mark.parametrize(
    "text", ["Il pacco è arrivato rotto\nIl prezzo è alto\n", "Je suis à Paris\nMerci à vous\n"]
)
def test_a_lone_accented_letter_is_western(text):
    assert decode_text(text.encode("cp1252"), "t") == text


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(st.lists(st.sampled_from([*" ,\n$é—“€£©ßЖ你🙂│\xa0\x1b", "the ", "word"]), max_size=12).map("".join))
@example("the £c")
@example('<meta charset="windows-1251">')
@example("```json\n{}\n```")
@example("ÄÖÜ äöü ß")
@example("a\x1b[31mred\x1b[0m é")
def test_valid_utf8_is_never_taken_for_anything_else(text):
    assert decode_text(text.encode(), "t") == text


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ("Привет", "cp1251"),
        ("荷物はどこですか", "shift_jis"),
        ("我的包裹在哪里", "gbk"),
        ("1;Иванов;да\n2;Петров;нет\n" * 30, "cp1251"),
        ("Gdzie jest moja przesyłka\nProszę o zwrot pieniędzy", "cp1250"),
        ("Siparişim nerede\nTeşekkür ederim, değil", "cp1254"),
    ],
)
def test_another_code_page_has_to_be_named(text, encoding):
    with pytest.raises(SaysoError, match="encoding=") as caught:
        decode_text(text.encode(encoding), "t")
    assert "--encoding" in caught.value.message("command")
    assert decode_text(text.encode(encoding), "t", encoding) == text


@pytest.mark.parametrize("encoding", [None, "utf-8", "nope", "hex"])
def test_a_bad_byte_in_utf8_is_an_error(encoding):
    with pytest.raises(SaysoError, match="encoding="):
        decode_text("Where is my café order? ".encode() + b"It is n\xe9w.", "t", encoding)
