"""Text normalization that makes metrics invariant to case and tokenization."""

import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from sst_jax.data.tokens import UNSPACED

DETOKENIZED_SIGNATURE = "text:lc-detokenised"
_TOKENIZATION_SPACE = re.compile(r" (?=[-.,;:!?%)])|(?<=[-$(]) ")
# In a script without spaces, each character counts as a word. \w lacks the marks in Indic words.
_COMBINING_MARKS = "".join(
    c for c in map(chr, range(0x300, 0xE00)) if unicodedata.category(c)[0] == "M"
)
_LETTER = rf"[^\W{UNSPACED}]"
_TOKEN = re.compile(rf"{_LETTER}+(?:[{_COMBINING_MARKS}]{_LETTER}*)*|[^\s']")
_WORD = re.compile(rf"[{UNSPACED}]|(?:{_LETTER}|['{_COMBINING_MARKS}])+")
_NORMALIZATION_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"[’`]", "'"),
        (r"'\s?'|[“”]", '"'),
        (r"\s?'\s?(?=(?i:[stmd]|ll|re|ve)\b)", "'"),
        (r"\s(?=(?i:n't)\b)", ""),
        # Some systems' tokenizers break up the corpora's placeholders, _num_ and num_extend.
        (r"_ num _", "_num_"),
        (r"num _ ", "num_"),
    )
]


def tokenize(text: str) -> list[str]:
    """Return lower-cased words and punctuation. Apostrophes split words: some corpora lack them.

    >>> tokenize("It's good.") == tokenize("it 's good .") == ["it", "s", "good", "."]
    True
    """
    return _TOKEN.findall(_normalize_text(text))


def get_word_set(text: str) -> set[str]:
    """Return the distinct lower-cased words, with contractions intact and no punctuation."""
    return set(_WORD.findall(_normalize_text(text)))


def detokenize(text: str, lowercase: bool = True) -> str:
    """Remove tokenization spaces from `text`, since pretrained models expect untokenized input.

    >>> detokenize("It 's so - so , for $ 5 .")
    "it's so-so, for $5."
    """
    return _TOKENIZATION_SPACE.sub("", _normalize_text(text, lowercase))


def map_detokenized[Result](
    batch_fn: Callable[[list[str]], Iterable[Result]], groups: Sequence[Sequence[str]]
) -> list[list[Result]]:
    """Apply `batch_fn` to the distinct detokenized texts, and nest its results like `groups`."""
    detokenized = {text: detokenize(text) for text in {text for group in groups for text in group}}
    distinct = sorted(set(detokenized.values()))
    results = dict(zip(distinct, batch_fn(distinct), strict=True))
    return [[results[detokenized[text]] for text in group] for group in groups]


def _normalize_text(text: str, lowercase: bool = True) -> str:
    text = unicodedata.normalize("NFC", text)
    text = " ".join((text.lower() if lowercase else text).split())
    for pattern, replacement in _NORMALIZATION_RULES:
        text = pattern.sub(replacement, text)
    return text
