"""Finds proper names by their capitals. Style words tell emphasis and headings from names."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sst_jax.text.grammar import (
    HONORIFIC,
    INFLECTED_WORD,
    LOCATIVE_BEFORE,
    MINOR_WORD,
    PREDICATE,
    PREPOSITION_BEFORE,
    SIGN_OFF_BEFORE,
    SLANG,
    WEEKDAY,
)
from sst_jax.text.processor import EncodedLines, TextProcessor
from sst_jax.text.spans import OPAQUE, WORD_CHARACTER, Span
from sst_jax.text.surface import normalise

Classifier = Callable[[Sequence[str]], NDArray[np.floating]]
"""From normalised lines to the logits of each style."""

_MIN_LOG_ODDS = 3.0
"""At which a word on its own carries a style. A word of several tokens needs 1 more."""
_NOUN_CAPITALISING_LANGUAGES = ("de", "lb")
_WORD = re.compile(rf"({WORD_CHARACTER}++(?:['’](?![sS]\b){WORD_CHARACTER}++)*+)(?:['’][sS]\b)?")
_FIRST_PERSON = re.compile(r"\bI\b")
_NAME_GAP = re.compile(r"-|(?:\.|['’]s)?\s++| (?:&|of|de|la|van|von|der) ")
_CLAUSE_START = re.compile(r"""(?:[:.!?"“(]|[-–—] )\s*$""")
_INNER_CAPITAL = re.compile("[a-z][A-Z]")
_CONTEXT_LENGTH = 20


class _Word(NamedTuple):
    """A word without its possessive ending."""

    text: str
    start: int
    end: int
    full_end: int
    """With the possessive ending."""


def _split_words(sentence: str, processor: TextProcessor) -> list[_Word]:
    """Return the words that decide which names `sentence` has. Most sentences need none."""
    first_word, _, rest = sentence.partition(" ")
    if first_word.istitle() and first_word.isalpha() and _is_lower(rest):
        end = len(first_word)
        is_likely = not processor.is_common(first_word) or PREDICATE.match(sentence, end)
        if rest and (processor.is_frequent(first_word) or not is_likely):
            return []
        return [_Word(first_word, 0, end, end)]
    if _is_lower(sentence):
        return []
    matches = _WORD.finditer(sentence)
    return [_Word(m[1], *m.span(1), m.end()) for m in matches if OPAQUE not in m[1]]


def _is_lower(text: str) -> bool:
    """Whether `text` has no capital but the pronoun "I"."""
    return text.islower() or (text := _FIRST_PERSON.sub("", text)) == text.lower()


def _find_style_words(words: set[str], processor: TextProcessor, classify: Classifier) -> set[str]:
    """Return the `words` that the classifier assigns to a style without any context."""
    known = sorted(word for word in words if not processor.unknown_character.search(word))
    words_as_lines = [normalise(word, processor.conventions) for word in known]
    lines = EncodedLines(words_as_lines, processor.encode_lines(words_as_lines))
    lengths = lines.tokens.lengths
    if not len(rows := np.flatnonzero((lengths > 0) & (lengths <= processor.window))):
        return set()
    log_odds = np.ptp(classify(lines.take(rows)), axis=1)
    return {known[row] for row in rows[log_odds >= _MIN_LOG_ODDS + (lengths[rows] > 1)]}


def _is_ordinary_word(word: str, processor: TextProcessor) -> bool:
    """Whether `word` is slang, or the vocabulary has it in lower case but not as a name."""
    spellings = [spelling in processor.common_words for spelling in (word.lower(), word.title())]
    return spellings == [True, False] or bool(SLANG.fullmatch(word))


class _NameFinder(NamedTuple):
    """Finds the names of one masked sentence."""

    sentence: str
    words: list[_Word]
    style_words: set[str]
    processor: TextProcessor

    def _get_context(self, word: _Word) -> str:
        return self.sentence[max(0, word.start - _CONTEXT_LENGTH) : word.start]

    def _opens_clause(self, word: _Word) -> bool:
        context = self._get_context(word)
        is_first = word is self.words[0] and OPAQUE not in context
        return is_first or bool(_CLAUSE_START.search(context))

    def _has_style(self, words: Sequence[_Word]) -> bool:
        return any(word.text in self.style_words for word in words)

    def _select_rare(self, words: Sequence[_Word]) -> list[list[_Word]]:
        """Return as names the weekdays, and the neutral `words` that are rare or in mixed case."""
        is_common = self.processor.is_common
        return [
            [word]
            for word in words
            if WEEKDAY.fullmatch(word.text)
            or _INNER_CAPITAL.search(word.text)
            or not (word.text in self.style_words or is_common(word.text))
        ]

    def _is_heading(self) -> bool:
        """Whether the sentence is in title case or upper case, where capitals mark no names."""
        lower = [word.text for word in self.words if word.text.islower()]
        return len(self.words) - len(lower) > max(1, len(lower)) and all(
            map(MINOR_WORD.fullmatch, lower)
        )

    def _iter_runs(self) -> Iterator[list[_Word]]:
        """Yield each run of adjacent capitalised words."""
        run: list[_Word] = []
        for word in self.words:
            if word.text == word.text.lower() or _FIRST_PERSON.match(word.text):
                continue
            is_minor = bool(MINOR_WORD.fullmatch(word.text))
            if run and (
                is_minor or not _NAME_GAP.fullmatch(self.sentence, run[-1].end, word.start)
            ):
                yield run
                run = []
            if not is_minor:
                run.append(word)
        if run:
            yield run

    def _select_in_heading(self, run: list[_Word], has_style: bool) -> list[list[_Word]]:
        """Return the names in a `run` of a heading. One without any style is a name or a label."""
        if self.sentence.isupper():
            return self._select_rare(run)
        context = self._get_context(run[0])
        is_name = len(run) > 1 and (
            LOCATIVE_BEFORE.search(context) or SIGN_OFF_BEFORE.search(context)
        )
        return [run] if is_name or not has_style else self._select_rare(run)

    def _select_in_sentence(self, run: list[_Word], has_other_style: bool) -> list[list[_Word]]:
        """Return the names in a `run`, such as all of "Best Western" but not of "Bad Thai"."""
        if all(word.text.isupper() for word in run):
            return self._select_rare(run)
        is_subject, is_neutral = (
            PREDICATE.match(self.sentence, run[-1].end),
            not self._has_style(run),
        )
        if len(run) == 1 and self._opens_clause(run[0]):
            if self.processor.is_frequent(run[0].text):
                return []
            if INFLECTED_WORD.fullmatch(run[0].text):  # "Highly recommended", but "Emily was"
                has_verb = is_subject and not is_subject[0].endswith("ed")
                return [run] if is_neutral and has_verb else []
            is_addressed = self.sentence.startswith(",", run[0].end)
            is_likely = is_subject or is_addressed or " " not in self.sentence
            return [run] if is_neutral and is_likely else self._select_rare(run)
        is_object = PREPOSITION_BEFORE.search(self._get_context(run[0]))
        is_titled = HONORIFIC.fullmatch(run[0].text)
        is_emphasis = len(run) == 1 and self.processor.is_common(run[0].text)
        if (
            is_neutral
            or is_subject
            or is_object
            or is_titled
            or (has_other_style and not is_emphasis)
        ):
            return [run]
        return [[word] for word in run if word.text not in self.style_words]

    def iter_spans(self, capitalises_nouns: bool) -> Iterator[Span]:
        is_heading = self._is_heading()
        # In a sentence, only the words outside of the runs count.
        has_style = self._has_style([w for w in self.words if is_heading or w.text.islower()])
        select = self._select_in_heading if is_heading else self._select_in_sentence
        for run in self._iter_runs():
            for name in self._select_rare(run) if capitalises_nouns else select(run, has_style):
                text = self.sentence[name[0].start : name[-1].end]
                is_readable = self.processor.is_common(text) and text not in self.style_words
                substitute = text if is_readable else self.processor.spell_name(text)
                # If the model cannot read a substitute, it must not read a stray "'s".
                yield Span(
                    name[0].start, name[-1].end if substitute else name[-1].full_end, substitute
                )


def find_names(
    sentences: Sequence[str],
    processor: TextProcessor,
    classify: Classifier | None,
    language_code: str,
) -> dict[int, list[Span]]:
    """Return the names in the masked `sentences`, by index. Calls `classify` at most once."""
    words_by_index = {
        index: words
        for index, sentence in enumerate(sentences)
        if not sentence.islower() and (words := _split_words(sentence, processor))
    }
    if not words_by_index:
        return {}
    distinct = {word.text for words in words_by_index.values() for word in words}
    # A capital after a small letter, as in "McDonald", occurs only in names.
    distinct = {word for word in distinct if not _INNER_CAPITAL.search(word)}
    if classify:
        style_words = _find_style_words(distinct, processor, classify)
    else:
        style_words = {x for x in distinct if not x.islower() and _is_ordinary_word(x, processor)}
    capitalises_nouns = language_code.lower() in _NOUN_CAPITALISING_LANGUAGES
    return {
        i: list(
            _NameFinder(sentences[i], words, style_words, processor).iter_spans(capitalises_nouns)
        )
        for i, words in words_by_index.items()
    }
