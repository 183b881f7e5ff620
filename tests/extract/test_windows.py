import re

import pytest

from sayso.decide.answers import Timing
from sayso.decide.decider import DecideSettings
from sayso.extract.extractor import Extractor
from sayso.extract.fields import Open
from sayso.extract.form import read_form
from sayso.extract.results import Extracted, Extraction, Span
from sayso.extract.windows import extract
from sayso.runtime.driver import Usage
from tests.extract.reciting import obj, reciting
from tests.long_texts import Keywords, other_text

TEXT = {"type": "string"}


class Labelled(Extractor):
    """A field's value follows `Key=`. It finds at most five items at a time, as a model may stop early."""

    def job(self, text, form, settings, max_tokens, examples):
        yield []
        answers = {}
        for field in form.open:
            hits = list(re.finditer(rf"{field.name.title()}=(\w+)", text))[:5]
            found = [Extracted("open", hit[1], probability=0.9, spans=(Span(*hit.span(1)),)) for hit in hits]
            if isinstance(field, Open) and field.slot.method == "array":
                values = [item.value for item in found]
                found = [Extracted("open", values, probability=0.9, parts=dict(enumerate(found)))]
            missing = Extracted("open", None, probability=0.9, failed=not field.presence)
            answers[field.name] = found[0] if found else missing
        return Extraction(
            {name: a.value for name, a in answers.items()}, answers, Timing(0, 0, 0, 0), Usage(1)
        )


def extracted(model, text, schema, **more):
    job = extract(Labelled(Keywords(model)), text, read_form(schema), DecideSettings(), **more)
    return model.jobs.engine.finish(job)


def among_other_text(*parts):
    return "\n\n".join(each for seed, part in enumerate(parts) for each in (other_text(500, seed), part))


@pytest.mark.parametrize("rule", [{}, {"dependentRequired": {"note": ["fee"]}}], ids=["apart", "ruled"])
def test_values_far_apart_are_found_with_their_spans(tiny_model, rule):
    text = among_other_text("Buyer=Ann", "", "Fee=twelve", "Law=Irish")
    schema = obj(buyer=TEXT, fee=TEXT, law=TEXT, note={"type": ["string", "null"]}, optional=["note", "fee"])
    found = extracted(tiny_model, text, schema | rule)
    assert found.values == {"buyer": "Ann", "fee": "twelve", "law": "Irish", "note": None}
    assert found.complete and found.windows > 10
    assert [text[slice(*found[name].span)] for name in ("buyer", "fee", "law")] == ["Ann", "twelve", "Irish"]


def test_a_value_beside_the_other_fields_beats_one_elsewhere(tiny_model):
    text = among_other_text("Buyer=Stranger", "", "Buyer=Ann\nFee=twelve\nLaw=Irish", "Law=Other")
    found = extracted(tiny_model, text, obj(buyer=TEXT, fee=TEXT, law=TEXT))
    assert found.values == {"buyer": "Ann", "fee": "twelve", "law": "Irish"}


def test_a_list_gathers_each_item_once_and_in_order(tiny_model):
    names = [f"n{number}" for number in range(40)]
    lines = [f"Goods={name} for the order of the day" for name in names]
    text = among_other_text(lines[0], "\n".join(lines[1:-1]), f"{lines[-1]}\n{lines[0]}", "")
    goods = {"type": "array", "items": TEXT}
    found = extracted(tiny_model, text, obj(goods=goods))
    assert found.values == {"goods": names}
    assert [text[slice(*item.span)] for item in found["goods"].parts.values()] == names
    assert len(extracted(tiny_model, text, obj(goods=goods | {"maxItems": 7})).values["goods"]) == 7


def test_the_model_extracts_past_its_context_and_says_what_was_written_from_a_part(tiny_folder):
    model = reciting(tiny_folder, {'"customer":': '"Ann Lee"', '"summary":': '"Late"'}, context=900)
    text = f"{other_text(200)}\n\nThe customer is Ann Lee.\n\n{other_text(200, 1)}"
    found = model.extract(text, obj(customer=TEXT, summary=TEXT))
    assert found.values == {"customer": "Ann Lee", "summary": "Late"} and found.windows > 1
    assert found["customer"].span == (text.index("Ann Lee"), text.index("Ann Lee") + 7)
    assert "'summary' was written from passages" in found.notes[0]


def test_a_field_that_is_found_alone_keeps_what_the_whole_schema_says(tiny_model, monkeypatch):
    forms, job = [], Labelled.job
    monkeypatch.setattr(Labelled, "job", lambda *given: forms.append(given[2]) or job(*given))
    about = {"description": "Dates are day first", "x-verbatim": False}
    text = among_other_text("Buyer=Ann", "", "", "Law=Irish")
    extracted(tiny_model, text, obj(buyer=TEXT, law=TEXT) | about)
    assert len(forms) > 1
    assert {(f.task, f.open[0].slot.method) for f in forms} == {("Dates are day first", "written")}


def test_each_passage_of_a_list_is_read_with_its_examples(tiny_model, monkeypatch):
    seen, job = [], Labelled.job
    monkeypatch.setattr(Labelled, "job", lambda *given: seen.append(given[5]) or job(*given))
    text = among_other_text("Buyer=Ann Goods=tea", "", "Buyer=Ann Goods=jam", "")
    examples = [("Bo: figs", {"buyer": "Bo", "goods": ["figs"]}), ("Cy", {"buyer": "Cy"})]
    extracted(tiny_model, text, obj(buyer=TEXT, goods={"type": "array", "items": TEXT}), examples=examples)
    assert seen[0] == examples and [("Bo: figs", {"goods": ["figs"]})] in seen and all(seen)
