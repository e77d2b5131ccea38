"""What common answers mean: their order on a scale, and those that say that there was no answer."""

import re
from collections.abc import Collection

_SCALES = [
    scale.split("<")
    for scale in (
        *(
            "no<yes",
            "n<y",
            "false<true",
            "f<t",
            "nein<ja",
            "nee<ja",
            "non<oui",
            "no<si",
            "no<s\u00ed",
        ),
        *("wrong<incorrect<partly correct<correct<right", "fail<pass", "failed<passed", "miss<hit"),
        *("absent<present", "negative<positive", "off<on", "bad<good", "low<medium<high"),
        "never<rarely<seldom<sometimes<often<very often<always",
        "very poor<poor<fair<good<very good<excellent",
        "none<mild<moderate<severe",
        "strongly disagree<disagree<somewhat disagree<neither agree nor disagree<neutral"
        "<somewhat agree<agree<strongly agree",
    )
]
_NEGATIONS = ("not ", "no ", "non-", "non", "un", "in", "im", "dis")
_NO_ANSWER = re.compile(
    r"(?:do(?:n't|nt| not|es not|esn't) (?:know|apply)|refus(?:ed|al)|declined|(?:no|not) "
    r"(?:answer|answered|response|reply|applicable|asked|stated|ascertained|available|known|in universe)|"
    r"(?:system )?missing|inapplicable|skipped|(?:valid |legitimate )?skip|prefer not to|"
    r"can(?:'t|not) (?:choose|say)|dk|n/?a|iap|wei(?:ss|\u00df) nicht|keine angabe|verweigert|"
    r"ne sait pas|no sabe|no contesta|weet niet)(?![^\W\d])"
)
_MAX_WORDS_AFTER = 3  # as in "Refused to answer"; "Missing two or more teeth" is an answer


def known_order(levels: Collection[str]) -> list[str] | None:
    """The levels from low to high, if they are of a common scale or are a word and its negation."""
    by_word = {level.casefold(): level for level in levels}
    if len(by_word) < len(levels):
        return None
    negations = ([prefix + word, word] for word in by_word for prefix in _NEGATIONS)
    scale = next((scale for scale in (*_SCALES, *negations) if by_word.keys() <= set(scale)), None)
    return [by_word[word] for word in scale if word in by_word] if scale else None


def says_no_answer(label: str) -> bool:
    """Whether a code's label, such as "Don't know" or "-1. Refused", says that there was no answer."""
    text = re.sub(r"^[\W\d_]+", "", label.casefold().replace("\u2019", "'"))
    match = _NO_ANSWER.match(text)
    rest = text[match.end() :] if match else ""
    return bool(match) and (not rest[:2].strip().isalpha() or len(rest.split()) < _MAX_WORDS_AFTER)
