"""A run's vocabulary, as the text layer queries it."""

import dataclasses
import functools
import re
import string
from collections.abc import Iterable, Sequence

import numpy as np

from sst_jax.data.lines import MAX_LINE_LENGTH
from sst_jax.data.tokens import Ids, Ragged, Tokenizer
from sst_jax.errors import UserError
from sst_jax.text.placeholders import find_number_placeholder
from sst_jax.text.punctuation import STOPS
from sst_jax.text.spans import BOUNDARY, OPAQUE
from sst_jax.text.surface import Conventions, normalise

MAX_TEXT_LENGTH = MAX_LINE_LENGTH
"""In characters."""
NUMBER = "2"
"""Stands for any number in a view. The model reads it as `TextProcessor.number_word`."""
_FREQUENT_WORD_COUNT = 300
_SAFE_MARKS = "'’\",!?。，！？"
# Substitutes that carry no style. The first that the vocabulary has is used.
_NOUNS = ("it", "this", "etwas", "cela", "esto")
_NAMES = ("John", "Mike", "Tom", "Maria")


def check_text(text: str, name: str = "") -> None:
    """Raise `UserError` if `text` is longer than `MAX_TEXT_LENGTH` or has a lone surrogate."""
    if len(text) > MAX_TEXT_LENGTH:
        problem = f"has {len(text):,} characters; the limit is {MAX_TEXT_LENGTH:,}, so split it"
    elif not text.isascii() and text.encode(errors="replace").decode() != text:
        problem = "is not valid Unicode"
    else:
        return
    raise UserError(f"{name or f'the text that starts {text[:30]!r}'} {problem}")


def normalise_line(text: str, conventions: Conventions) -> str:
    """Return `text` as a corpus with these `conventions` has it, with single spaces."""
    return " ".join(normalise(text, conventions).split())


class EncodedLines(list[str]):
    """Normalised lines that carry their `tokens`, so that `encode_lines` need not run again."""

    def __init__(self, lines: Iterable[str], tokens: Ragged) -> None:
        super().__init__(lines)
        self.tokens = tokens

    def take(self, rows: Ids) -> EncodedLines:
        return EncodedLines(map(self.__getitem__, rows.tolist()), self.tokens.take(rows))


@dataclasses.dataclass(frozen=True)
class TextProcessor:
    """The tokenizer of a run, and what its corpus looked like."""

    tokenizer: Tokenizer
    conventions: Conventions
    window: int
    """The maximum token count of a chunk: a length that training saw enough of."""
    style_marks: str = ""
    """The punctuation marks in which the corpus's styles differ."""
    reads_literals: bool = False
    """Whether the model reads names and numbers as they are written, and not their substitutes."""

    @functools.cached_property
    def _spellings(self) -> list[str]:
        """Of the tokens that are not byte fallbacks, in order of merging."""
        pairs = zip(self.tokenizer.pieces, self.tokenizer.is_byte_fallback.tolist(), strict=True)
        return [piece.decode(errors="ignore") for piece, is_byte in pairs if not is_byte]

    @functools.cached_property
    def _words(self) -> list[str]:
        return [spelling[1:] for spelling in self._spellings if spelling.startswith(" ")]

    @functools.cached_property
    def common_words(self) -> frozenset[str]:
        """The words that are one token."""
        return frozenset(self._words)

    @functools.cached_property
    def _frequent_words(self) -> frozenset[str]:
        return frozenset(self._words[:_FREQUENT_WORD_COUNT])

    def is_common(self, word: str) -> bool:
        return word in self.common_words or word.lower() in self.common_words

    def is_frequent(self, word: str) -> bool:
        return word.lower() in self._frequent_words or word in self._frequent_words

    @functools.cached_property
    def known_characters(self) -> frozenset[str]:
        """The characters that the model can read and write, once they are normalised."""
        alphabet = frozenset("".join(self._spellings))
        variants = "".join(alphabet).upper() + '"“”’'
        return alphabet.union(
            variant
            for variant in variants
            if alphabet.issuperset(normalise(variant, self.conventions))
        )

    @functools.cached_property
    def unknown_character(self) -> re.Pattern[str]:
        """Matches a character of a mask that is not among the `known_characters`."""
        known = re.escape("".join(sorted(self.known_characters)))
        return re.compile(rf"[^\s{known}{BOUNDARY}{OPAQUE}]")

    @functools.cached_property
    def non_prose(self) -> re.Pattern[str]:
        """Finds nothing in a text whose only protected spans can be names."""
        safe = "".join(sorted(c for c in self.known_characters if c.isalpha() or c in _SAFE_MARKS))
        return re.compile(rf"[^ {re.escape(safe)}](?<![.])(?<!\w-)|\.\w|^(?: |[a-z]{{1,4}}\. )")

    @functools.cached_property
    def simple_sentence(self) -> re.Pattern[str]:
        """Matches a short text that needs no parser: one sentence of ASCII words and commas."""
        inner, stops = (
            re.escape("".join(sorted(self.known_characters.intersection(characters))))
            for characters in (string.ascii_letters + ",'", ".!?")
        )
        # A tokenised corpus's own placeholder is a word.
        number = rf"(?:\$ )?{re.escape(self.number_placeholder or ' ')}(?= )"
        words = rf"[{inner} ]{{0,500}}+"
        return re.compile(rf"(?=[a-zA-Z]){words}(?:(?<= ){number}{words}){{0,9}}+[{stops} ]?(?<! )")

    @functools.cached_property
    def number_placeholder(self) -> str | None:
        return find_number_placeholder(self._words)

    @functools.cached_property
    def number_word(self) -> str:
        """What the model reads for a number. A placeholder is second best, as it can carry a
        style: on Yelp, `_num_` is so negative that nearly every rewrite removes it."""
        return "two" if "two" in self.common_words else self.number_placeholder or NUMBER

    @functools.cached_property
    def noun(self) -> str:
        """The substitute for a link, a path or code. Empty if the vocabulary has none."""
        return next(filter(self.common_words.__contains__, _NOUNS), "")

    def spell_name(self, name: str) -> str:
        """Return the substitute for `name`: a name that the model copies reliably."""
        if self.reads_literals:
            return name
        substitute = next(filter(self.is_common, _NAMES), self.noun.title())
        if self.unknown_character.search(substitute):
            return self.noun
        return substitute.upper() if name.isupper() else substitute

    def count_names(self, line: str) -> int:
        """Return how many words of a normalised `line` are substitutes for names."""
        return sum(word.title() in _NAMES for word in line.split())

    def spell_number(self, prefix: str = "", suffix: str = "") -> str:
        """Return the substitute for a number with a sign such as "$" or "%"."""
        if self.number_word == NUMBER and NUMBER not in self.known_characters:
            return ""
        known_signs = self.known_characters.intersection("$#%")
        return NUMBER.join(sign if sign in known_signs else "" for sign in (prefix, suffix))

    @functools.cached_property
    def keeps_endings(self) -> bool:
        """Whether the marks that end a sentence are no part of the styles."""
        return set(self.style_marks).isdisjoint(STOPS)

    def encode_lines(self, lines: Sequence[str]) -> Ragged:
        """Encode normalised `lines`. No token spans a space, so each word is encoded only once."""
        if isinstance(lines, EncodedLines):
            return lines.tokens
        words = list(set(" ".join(lines).split()))
        table = Ragged.from_rows(self.tokenizer.encode(words) if words else [])
        data, ends = table.values.tobytes(), (table.bounds * table.values.itemsize).tolist()
        encoded = {word: data[a:b] for word, a, b in zip(words, ends, ends[1:], strict=False)}
        rows = [b"".join(map(encoded.__getitem__, line.split())) for line in lines]
        values = np.frombuffer(b"".join(rows), table.values.dtype)
        return Ragged.from_lengths(values, [len(row) // values.itemsize for row in rows])
