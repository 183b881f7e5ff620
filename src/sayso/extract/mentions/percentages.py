"""A percentage is no amount of money."""

import re
from collections.abc import Sequence
from dataclasses import replace

from sayso.extract.mentions.mention import Mention
from sayso.schema.question_dicts import words

_RATE = re.compile(
    r"%|\b(?:per ?cent\w*|pct|rate|ratio|share|proportion|(?:in|de)crease|growth|margin|return|yield|apr)s?\b",
    re.IGNORECASE,
)
_MONEY = re.compile(r"[$€£]|\b(?:amount|price|cost|(?:sub)?total|sum|dollar|euro)s?\b", re.IGNORECASE)
_LEVY = "tax|taxes|vat|gst|duty|tip|gratuity|discount|(?:sur)?charge|commission|deposit|fees?"
_MONEY_OR_RATE = re.compile(rf"\b(?:{_LEVY})\b", re.IGNORECASE)
_PERCENT = re.compile(r" ?(?:%|per ?cent\b)", re.IGNORECASE)
_PRICE = re.compile(r"[$€£¥₹] ?\d|\d ?[$€£¥₹]|\d[.,]\d\d\b(?! ?%)")
_LABEL = re.compile(r"[^\W\d]\.?[ \t:@(]*\Z")
_COMES_TO = r"(?: is| was| c[oa]mes? to)?[ \t:=(]*"
_TO_ITS_AMOUNT = re.compile(rf" ?%\)?{_COMES_TO}")
_NAME_TO_AMOUNT = re.compile(
    rf"{_PERCENT.pattern} (?:(?!off? |on )[^\W\d]+ ){{0,2}}(?:{_LEVY})(?: of)?{_COMES_TO}", re.IGNORECASE
)


def without_percentages(text: str, numbers: Sequence[Mention], wording: str) -> Sequence[Mention]:
    """The `numbers` that a field with this `wording` may take.

    A model often copies the 20 of "VAT 20% £379.79". It has found the right line, so that spells the amount too.
    So it does in "a 20% tip of £8" and "£8 (20%)".
    """
    wording = words(wording)
    is_money = _MONEY.search(wording) and _PRICE.search(text)
    if _RATE.search(wording) or not (is_money or _MONEY_OR_RATE.search(wording)):
        return numbers
    kept = {number.span: number for number in numbers}
    longest = {span.start: span for span in kept}  # 1 and 1 234 begin at one place
    by_end = {span.end: span for span in reversed(kept)}
    for number in numbers:
        start, end = number.span
        gap = _TO_ITS_AMOUNT.match(text, end) if _LABEL.search(text, max(start - 40, 0), start) else None
        gap = _NAME_TO_AMOUNT.match(text, end) or gap
        amount = longest.get(gap.end()) if gap else None
        if not amount and text.endswith(" (", 0, start) and text.startswith(("%)", " %)"), end):
            amount = by_end.get(start - 2)
        if amount and _PRICE.search(text, amount.start, amount.end + 2):
            kept[amount] = replace(kept[amount], spellings=[*kept[amount].spellings, *number.spellings])
            kept.pop(number.span, None)
        elif is_money and _PERCENT.match(text, end):
            kept.pop(number.span, None)
    return list(kept.values())
