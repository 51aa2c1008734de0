"""Between text as people type it and text as a corpus writes it.

Corpora are often lower-cased and tokenised ("i ca n't go ."). `normalise` writes a user's text
that way for the model, and `restore` carries the model's edits back into the user's text.
"""

import functools
import itertools
import re
from collections.abc import Callable, Container, Sequence
from typing import Literal, NamedTuple

import msgspec

from sst_jax.data.alignment import Change, find_changes

_EMOJI = "\u2600-\u27bf\U0001f000-\U0001faff"
# Defined by exclusion, since \w leaves out combining marks and would cut words at them.
_LETTER = rf"""[^\s.,!?;:()\[\]"“”'‘’`$%#…—{_EMOJI}]"""
_TOKEN = re.compile(
    rf"""(?:dr|mrs?|ms|st|vs)\.(?=\s+\S) | (?:[a-z]\.){{2,}}(?=\s+\S)  # dr. and p.m., mid-line
    | ['’](?:s|m|d|ll|re|ve)\b
    | {_LETTER}+ (?: (?:[.'’`] | (?<=\d)[,:](?=\d)) {_LETTER}+ )*      # it's, 4.5, 7:30
    | [{_EMOJI}][{_EMOJI}\ufe0f\u200d]* | \.+ | `` | '' | \S""",
    re.IGNORECASE | re.VERBOSE,
)
_CLITIC = {
    "split": re.compile(r"(?:n['’]t|['’](?:s|m|d|ll|re|ve))$", re.IGNORECASE),
    "bare": re.compile(r"['’](?:t|s|m|d|ll|re|ve)$", re.IGNORECASE),
}
LOST_APOSTROPHE = re.compile(
    r"(?<=n) (?=t\b)|(?<=\bi) (?=[md]\b)|(?<=[euy]) (?=(?:d|re)\b)|(?<=\w) (?=(?:s|ll|ve)\b)"
)
_SPACED = re.compile(r" (?:[.,!?]+|n't|'s)(?:\s|$)")
# Punctuation that tokenising would have moved or respelled.
_ATTACHED = re.compile(r"""[,!?'"“”’](?:(?<=\w.)(?!\d)(?<! n')|(?<![,!?']))""")
_SIMPLE = re.compile(r"(?:[A-Za-z]++,?+ )*+[A-Za-z]++[.!?]")
_CLOSES = re.compile(r"[.,!?;:)\]%…”]+|''|n't|'(?:t|s|m|d|ll|re|ve)?")
_OPENS = ("(", "[", "$", "#", "``")
_STOPS = (".", "!", "?")
_QUOTES = ('"', "“", "”")
_CHUNK = re.compile(r"\s*\S+")


class Conventions(msgspec.Struct, frozen=True):
    """How a corpus is written.

    `contractions` matters only in a tokenised corpus: "split" is the Penn Treebank's "ca n't",
    which goes with its quotation marks, "bare" is "can t", and "whole" is "can't".
    """

    lowercase: bool
    tokenised: bool
    contractions: Literal["split", "bare", "whole"] = "split"

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Conventions":
        """Measure the conventions on a few thousand lines from all over `texts`."""
        sample = texts[:: len(texts) // 4000 + 1]

        def count(pattern: str) -> int:
            return sum(bool(re.search(pattern, text)) for text in sample)

        lower = sum(text.islower() for text in sample)
        capitals = sum(text != text.lower() for text in sample)
        split, bare, whole = count(r" (n't|'s)\b"), count(r"n t\b"), count(r"\w(n['’]t|['’]s)\b")
        max_count = max(split, bare, whole)
        return cls(
            lowercase=lower > len(sample) / 2 and capitals <= len(sample) / 50,
            tokenised=count(r" [.,!?](\s|$)") > 9 * count(r"\w[.,!?](\s|$)"),
            contractions=(
                "split" if split == max_count else "bare" if bare == max_count else "whole"
            ),
        )


class _Token(NamedTuple):
    gap: str  # the white space before it
    text: str
    word: str  # as the corpus would write it
    side: int  # ordinary text joins it to what is on its left (-1) or right (1), or neither (0)


def _make_token(gap: str, text: str, word: str, conventions: Conventions) -> _Token:
    side = 1 if word in _OPENS else -1 if _CLOSES.fullmatch(word.lower()) else 0
    if word in ("``", "''") and conventions.contractions != "split":
        word = '"'
    elif conventions.contractions == "bare":
        word = word.lstrip("'") or word
    return _Token(gap, text, word.lower() if conventions.lowercase else word, side)


@functools.cache
def _make_splitter(conventions: Conventions, last: bool) -> Callable[[str], list[_Token]]:
    """Return a cached function that tokenizes one whitespace-delimited chunk."""
    clitics = _CLITIC.get(conventions.contractions)

    @functools.lru_cache(maxsize=2**15)
    def split(chunk: str) -> list[_Token]:
        tokens, gap = [], chunk[: len(chunk) - len(chunk.lstrip())]
        for whole in _TOKEN.findall(chunk) if last else _TOKEN.findall(chunk + " x")[:-1]:
            clitic = clitics and clitics.search(whole)
            cut = clitic.start() if clitic else 0
            for text in filter(None, (whole[:cut], whole[cut:])):
                tokens.append(_make_token(gap, text, text.replace("’", "'"), conventions))
                gap = ""
        return tokens

    return split


def _tokenize(text: str, conventions: Conventions) -> list[_Token]:
    if not (chunks := _CHUNK.findall(text.rstrip())):
        return []
    tokens = list(
        itertools.chain.from_iterable(map(_make_splitter(conventions, False), chunks[:-1]))
    )
    tokens += _make_splitter(conventions, True)(chunks[-1])
    if '"' in text or "“" in text or "”" in text:
        quoted = False
        for i, token in enumerate(tokens):
            if token.text in _QUOTES:
                quoted = token.text == "“" or (token.text == '"' and not quoted)
                tokens[i] = _make_token(
                    token.gap, token.text, "``" if quoted else "''", conventions
                )
    return tokens


def normalise(text: str, conventions: Conventions) -> str:
    """`text` as the corpus would write it; a line that already is comes back unchanged."""
    cased = text.lower() if conventions.lowercase else text
    if not conventions.tokenised:
        return cased
    if cased == text and text.rstrip().endswith((" .", " !", " ?")) and not _ATTACHED.search(text):
        return text
    if _SIMPLE.fullmatch(cased):  # The result is the same, without building tokens.
        return cased[:-1].replace(",", " ,") + " " + cased[-1]
    words = [token.word for token in _tokenize(text, conventions)]
    return text if words == text.split() else " ".join(words)


def is_normal(text: str, conventions: Conventions) -> bool:
    """Whether `text` is written as the corpus is."""
    if conventions.lowercase and text != text.lower():
        return False
    return normalise(text, conventions) == text


def restore(
    original: str, rewrite: str, conventions: Conventions, common: Container[str] = ()
) -> str:
    """`original` with the edits that turn `normalise(original)` into `rewrite`.

    Words outside the edits keep their case and spacing; new words take on the original's. A
    `common` word is not a name, so its case depends on its position.

    >>> restore("The food was cold.", "the food was n't bad .", Conventions(True, True))
    "The food wasn't bad."
    """
    if rewrite == original:
        return original
    tail = original[len(original.rstrip()) :]
    if is_normal(original, conventions) and (not conventions.tokenised or _SPACED.search(original)):
        if original == " ".join(original.split()) + tail:
            return rewrite + tail
        # Written as the corpus is, so only its tabs and extra spaces are left to carry over.
        conventions = Conventions(lowercase=False, tokenised=False, contractions="whole")
    if conventions.tokenised and conventions.contractions == "bare":
        rewrite = LOST_APOSTROPHE.sub("'", rewrite)
    return _EditApplier(original, rewrite, conventions, common).apply_edits() + tail


def replace_plain_words(original: str, source: str, rewrite: str) -> str | None:
    """A shortcut for `restore`, given the normalised `source` of `original`.

    Returns None unless each edit swaps lower-case words that occur once, after a single space.
    """
    old, new, lowered = source.split(" "), rewrite.split(" "), original.lower()
    parts, position = list[str](), 0
    for i, i_end, j, j_end in find_changes(old, new):
        if not i:  # The first word decides on a capital.
            return None
        if i == i_end:  # An insertion is located by the word before it.
            i, j = i - 1, j - 1
        words, phrase = new[j:j_end], " ".join(old[i:i_end])
        start = original.find(f" {phrase}", position)
        if start < 0 or lowered.count(phrase) > 1 or "i" in words:
            return None
        if not "".join([*old[i:i_end], *words]).isalpha():
            return None
        parts += original[position:start], " ".join(["", *words])
        position = start + 1 + len(phrase)
    return "".join(parts) + original[position:]


def _starts_sentence(tokens: list[_Token], i: int) -> bool:
    """Whether token `i` is the first word of a sentence."""
    if not tokens[i].word[0].isalnum():
        return False
    while i and tokens[i - 1].word not in _STOPS:
        if tokens[i := i - 1].word[0].isalnum():
            return False
    return True


def uses_capitals(text: str) -> bool:
    """Whether `text` capitalises sentences. After a leading number, a final stop implies it."""
    if text[:1].isdigit() and text.endswith(_STOPS):
        return True
    return next(filter(str.isalpha, text), "").isupper()


def _capitalise(word: str) -> str:
    return word[0].upper() + word[1:] if word.islower() else word


class _EditApplier:
    """Applies each change to the original's tokens, keeping their case and spacing."""

    def __init__(
        self, original: str, rewrite: str, conventions: Conventions, common: Container[str]
    ) -> None:
        self.original, self.conventions, self.common = original, conventions, common
        self.old, self.new = _tokenize(original, conventions), _tokenize(rewrite, conventions)
        self.changes = find_changes([t.word for t in self.old], [t.word for t in self.new])
        self.capitals = conventions.lowercase and uses_capitals(original)
        # For a name that the rewrite moves.
        self.names = {
            token.word: token.text
            for i, i_end, _, _ in self.changes
            for k, token in enumerate(self.old[i:i_end], i)
            if token.text.lower() != token.text
            and not (token.word in common and _starts_sentence(self.old, k))
        }

    def apply_edits(self) -> str:
        old, new = self.old, self.new
        gaps, texts = [token.gap for token in old], [token.text for token in old]
        for change in self.changes:
            i, i_end, j, j_end = change
            old_indices = self._align_tokens(change)
            gaps[j : j + i_end - i + 1] = self._compute_gaps(change, old_indices)
            texts[j : j + i_end - i] = [""] * (j_end - j)
            for k in range(j, j_end):
                previous_word = texts[k - 1] if k and new[k].side < 0 else ""  # WAS + n't
                texts[k] = self._spell_token(k, old_indices.get(k), previous_word)
            if self.capitals:
                self._recase_next(texts, i_end, j_end)
        if gaps:
            gaps[0] = old[0].gap if old else ""
        return "".join(map(str.__add__, gaps, texts, strict=True))

    def _align_tokens(self, change: Change) -> dict[int, int]:
        """Map each new token that replaces an old one, and both neighbours, to the old index."""
        i, i_end, j, j_end = change
        old_indices = {j - 1: i - 1, j_end: i_end}
        pairs = list(zip(range(i, i_end), range(j, j_end), strict=False))
        if pairs:  # last goes with last, so that the spacing after an edit carries over
            pairs[-1] = (i_end - 1, j_end - 1)
        for a, b in pairs:
            if self.old[a].side == self.new[b].side:
                old_indices[b] = a
        return old_indices

    def _compute_gaps(self, change: Change, old_indices: dict[int, int]) -> list[str]:
        """The white space before each new token of a change, and before the token after it."""
        old, new, (i, i_end, first, j_end) = self.old, self.new, change
        gaps, unused = [], max(i, 1)
        for j in range(first, min(j_end + 1, len(new))):
            unused = max(unused, old_indices.get(j - 1, 0) + 1)
            if j in old_indices and old_indices.get(j - 1) == old_indices[j] - 1:
                gaps.append(old[old_indices[j]].gap)
            elif not j or (
                new[j].side < 0 or new[j - 1].side > 0
                if self.conventions.tokenised
                else not new[j].gap
            ):
                gaps.append("")
            else:  # keep a tab or line break next to an edit
                unused_gaps = [
                    t.gap for t in old[unused : min(old_indices.get(j, unused), i_end) + 1]
                ]
                gaps.append(
                    next((gap for gap in unused_gaps if gap.strip(" ")), max([" ", *unused_gaps]))
                )
                unused += 1
        return gaps

    def _spell_token(self, j: int, old_index: int | None, previous_word: str) -> str:
        token = self.new[j]
        word = '"' if token.text in ("``", "''") else token.text
        word = word.replace("'", "’") if "’" in self.original else word
        if not self.conventions.lowercase:
            return word
        before = "" if old_index is None else self.old[old_index].text
        if token.word in self.names and token.word[0] == word[0]:
            word = self.names[token.word]
        elif any(
            len(text) > 1 and text.isupper() for text in (self.original, before, previous_word)
        ):
            word = word.upper()
        elif (not token.side and self._is_title_case()) or (
            old_index is not None
            and self._has_positional_capital(old_index)
            and not _starts_sentence(self.old, old_index)
        ):
            word = _capitalise(word)  # as in a heading
        if self.capitals and (token.word.partition("'")[0] == "i" or _starts_sentence(self.new, j)):
            return _capitalise(word)
        return word

    def _is_title_case(self) -> bool:
        initials = [word[0] for word in self.original.split()]
        return len(initials) > 2 and all(map(str.isupper, initials))

    def _has_positional_capital(self, i: int) -> bool:
        """Whether an old token has a capital that the word does not always have."""
        token = self.old[i]
        return token.text.istitle() and token.word != "i" and token.word in self.common

    def _recase_next(self, texts: list[str], i: int, j: int) -> None:
        """The kept word after a change may now open its sentence, or no longer do so."""
        old, new = self.old, self.new
        while i < len(old) and j < len(new) and old[i].word == new[j].word:
            if old[i].word[0].isalnum():
                was_first, is_first = _starts_sentence(old, i), _starts_sentence(new, j)
                if is_first and not was_first:
                    texts[j] = _capitalise(texts[j])
                elif was_first and not is_first and self._has_positional_capital(i):
                    texts[j] = texts[j].lower()
                return
            i, j = i + 1, j + 1
