"""Finds the parts of a sentence that are not words: links, paths, tags, numbers and symbols."""

import functools
import html
import re
import unicodedata
from collections.abc import Iterator
from typing import TYPE_CHECKING

from sst_jax.text.grammar import PREDICATE, PREPOSITION_BEFORE
from sst_jax.text.processor import TextProcessor
from sst_jax.text.spans import OPAQUE, WORD_CHARACTER, Span

if TYPE_CHECKING:
    from linkify_it import LinkifyIt

_W = WORD_CHARACTER
_MAX_WORD_LENGTH = 30
_MAX_LINK_LENGTH = 2048
"""Of a run of characters without a space that linkify-it reads."""
_LINK_TOKEN = re.compile(r"(?<![^\s\0])(?=[^\s\0]*?(?:\w\.\w\w|://))[^\s\0]++")
_URI = re.compile(r"(?<![\w+.-])[a-z][\w+.-]*+://[!-~]*[\w/=#&-]", re.IGNORECASE | re.ASCII)
_SPACED_PATH = re.compile(
    r"""(?<![^\s\0("'“])(?:[A-Za-z]:|~|\\)?(?P<separator>[/\\])
        (?:[\w.-]++(?:[ ][\w()-]++){0,3}(?P=separator))++(?:[\w.-]*\w)?
    | (?<=["“])\w[\w ()-]{0,80}+\.(?:docx?|xlsx?|pptx?|pdf|txt|csv|png|jpe?g|zip)(?=["”])""",
    re.VERBOSE,
)
"""Matches a path whose directories can hold spaces, or a file name in quotation marks."""
_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|sept|oct|nov|dec|january|february|march|april|june"
_MONTH += "|july|august|september|october|november|december"
_UNIT = re.compile(
    r"""[ ](?:(?:sec|second|min|minute|hr|hour|day|night|week|month|year|dollar|buck|cent|euro|pound
    |mile|lb|star|time)s?|percent|inch|inches|feet|ft|oz|[kmc]?m|[km]?g|m?l|[kmgt]b|ms|usd|eur|gbp
    |thousand|million|billion|o'clock)\b""",
    re.IGNORECASE | re.VERBOSE,
)
_LITERAL = re.compile(
    rf"""(?P<date>\(\d{{2,4}}\)(?=[ -]?\d)|(?<=\d[ ])[ap]\.?m\b|\bno\.(?=[ ]\d)
        |\b(?:{_MONTH})(?=[ ]\d)|(?<=\d[ ])(?:{_MONTH})\b|(?<=\d[snrt][tdh][ ])(?:{_MONTH})\b)
    | (?P<placeholder>\b_num_\b)  # Yelp's numbers, which are not Markdown's emphasis
    | (?P<plain>(?:[a-z]++[ ](?!\d))++)  # skips ordinary words in one step
    | (?P<entity>&(?:\#\d++|\#x[\da-f]++|[a-z]\w*+);)
    | (?P<apostrophe>(?<=[a-z])[`´‘ʼ](?=(?:[tsmd]|ll|re|ve)\b))
    | (?P<formula>\$\$(?=[^\s$][^$\0]*?[=\\^_])[^$\0]++\$\$)
    | (?P<template>\$?(?<!\{{)\{{++[^{{}}\0]*+\}}++|%(?:\(\w++\))?[sd]\b)
    | (?P<emoticon>(?:(?<![\d:])[:;=]['^-]?(?:[()]++|(?-i:[DPpO/\\|*\]\[3]))|:[a-z_+-]++:|</?3++
        |\^_*\^|[-oT>;]_++[-oT<;]|\b(?-i:[xX]D|D:)|(?<!\S)[()]-?:|¯\\_\(ツ\)_/¯)(?![\w/]))
    | (?P<final_dash>(?<=[ ])-++(?=[ ]*+(?:\0|\Z)))
    | (?P<prefix>(?<![\w.])(?:[@\#$€£¥₹+]|~?/|\.{{1,2}}[/\\]|\\\\|[a-z]:[/\\])\.?
        |(?<!\S)(?:--?|\.))?
      (?P<word>{_W}++(?:(?:[-.:@=+\#]|&(?![a-z]\w++;)|::|->|[/\\][._~]*+|_++|(?<=\d)[,–](?=\d))
        {_W}++)*+)
      (?P<suffix>(?<=\d)[ ]?[%€°]|\(\)|\+\+|[/\\](?!\S))?
    | (?P<emphasis>[*_~]++)""",
    re.IGNORECASE | re.VERBOSE,
)
_IDENTIFIER = re.compile(r"[\d@\\_=#+]|::|->|/.*/|\w\w\.[a-z]|\.[a-z]\w|\.[A-Z]{2}")
_NUMBER_GAP = re.compile(r"[ –-]{0,3}|, ")
_WORD_OR_SYMBOL = re.compile(rf"{_W}++(?:[-'’]{_W}++)*+|\S")
_PLAIN_MARKS = {"—": " - ", "–": " - ", "…": "..."}
_TAG_RUN = re.compile(r"(?:[ \t]*+[#@]\w++)++")


@functools.cache
def _build_linkifier() -> LinkifyIt:
    from linkify_it import LinkifyIt  # Plain prose does not wait for this import.

    return LinkifyIt()


def find_links(mask: str, noun: str) -> Iterator[Span]:
    """Yield the URLs and email addresses of `mask`, to be read as `noun`. Spans can overlap."""
    if "." not in mask and "://" not in mask:
        return
    for token in _LINK_TOKEN.finditer(mask):
        # linkify-it knows only the web's schemes and hosts, and not s3:// or file://.
        ranges = [match.span() for match in _URI.finditer(token[0])]
        if len(token[0]) <= _MAX_LINK_LENGTH:
            ranges += [(m.index, m.last_index) for m in _build_linkifier().match(token[0]) or ()]
        for start, end in ranges:
            yield Span(token.start() + start, token.start() + end, noun)


def find_spaced_paths(mask: str, noun: str) -> list[Span]:
    """Return the paths that hold a space, to be read as `noun`. Other paths are literals."""
    if "/" not in mask and "\\" not in mask and '"' not in mask and "“" not in mask:
        return []
    return [Span(*match.span(), noun) for match in _SPACED_PATH.finditer(mask) if " " in match[0]]


def _hide(mask: str, start: int, end: int) -> Span:
    """Return a span that the model does not read, and that leaves its neighbours well spaced."""
    before, after = mask[start - 1 : start], mask[end : end + 1]
    if after.isalnum():
        return Span(start, end, " " if before.strip() else "")
    return Span(start - (before == " "), end)


def _spell_word(word: str, processor: TextProcessor) -> str:
    """Return `word` without its accents if the model can read that, and otherwise a noun."""
    letters = unicodedata.normalize("NFKD", word)
    unaccented = "".join(letter for letter in letters if not unicodedata.combining(letter))
    is_readable = OPAQUE not in word and not processor.unknown_character.search(unaccented)
    return unaccented if is_readable else processor.noun


def _choose_substitute(match: re.Match[str], processor: TextProcessor) -> str | None:
    """Return what the model reads in place of a matched word, or None if the word is prose."""
    word, prefix, suffix = match["word"], match["prefix"] or "", match["suffix"] or ""
    if word[0].isnumeric() and not word[0].isalpha() and prefix in "#$€£¥₹+-.":
        return processor.spell_number(prefix, suffix)
    if OPAQUE in word and not prefix and not word.strip(OPAQUE):
        return None
    if prefix == "-" or (suffix == "/" and len(word) == 1):  # a dash, and "w/"
        prefix = suffix = ""
    if prefix or suffix or len(word) > _MAX_WORD_LENGTH:
        return processor.noun
    if word.isalpha() or processor.is_common(word):
        return None
    is_path = "/" in word and not all(map(processor.is_common, word.split("/")))
    return processor.noun if is_path or _IDENTIFIER.search(word) else None


def _is_aside(mask: str, start: int, run_end: int) -> bool:
    """Whether the hashtags or mentions in `mask[start:run_end]` stand outside of the grammar."""
    before, after = mask[max(0, start - 20) : start], mask[run_end : run_end + 40]
    if not before.strip() or before.rstrip()[-1] in ".!?\0":
        return not PREDICATE.match(after)
    ends_line = after.lstrip(" \t")[:1] in ("", "\0", "\r", "\n")
    return ends_line and not PREPOSITION_BEFORE.search(before)


def _read_match(match: re.Match[str], processor: TextProcessor) -> Span | None:
    mask, (start, end) = match.string, match.span()
    if match["word"]:
        if match[0][0] in "#@" and not match["word"][0].isdigit():
            run = _TAG_RUN.match(mask, start, end + 280)
            if run and run.end() >= end and _is_aside(mask, start, run.end()):
                return _hide(mask, start, run.end())
        substitute = _choose_substitute(match, processor)
        return None if substitute is None else Span(start, end, substitute)
    if match["entity"] or match["apostrophe"]:
        character = html.unescape(match[0]).replace("’", "'") if match["entity"] else "'"
        if character in ("'", "&") and not processor.unknown_character.search(character):
            return Span(start, end, character)
        if character.isalpha():
            return Span(start, end, _spell_word(character, processor))
        return _hide(mask, start, end)
    if match["emphasis"]:
        # Stars inside a word censor it, and are part of it.
        is_inner = mask[start - 1 : start].isalnum() and mask[end : end + 1].isalnum()
        return None if is_inner else Span(start, end)
    if match["emoticon"] or match["final_dash"]:
        return _hide(mask, start, end)
    is_number = match["date"] or match["placeholder"]
    return Span(start, end, processor.spell_number() if is_number else processor.noun)


def find_literals(mask: str, processor: TextProcessor) -> list[Span]:
    """Return the literals of `mask`. The parts of a date or a phone number form one span."""
    spans: list[Span] = []
    position, number, placeholder = 0, processor.spell_number(), processor.number_placeholder
    while match := _LITERAL.search(mask, position):
        position = match.end()
        if placeholder and mask.startswith(placeholder, match.start()):
            position = max(position, match.start() + len(placeholder))
        elif not match["plain"] and (span := _read_match(match, processor)):
            position = span.end
            if number and number in (span.substitute or ""):
                is_continued = spans and spans[-1].substitute == span.substitute == number
                if is_continued and _NUMBER_GAP.fullmatch(mask, spans[-1].end, span.start):
                    span = span._replace(start=spans.pop().start)
                if unit := _UNIT.match(mask, span.end):
                    span = Span(span.start, unit.end(), f"{span.substitute}{unit[0]}")
                    position = span.end
            spans.append(span)
    if processor.reads_literals:
        return [
            x._replace(substitute=mask[x.start : x.end]) if number in (x.substitute or "") else x
            for x in spans
        ]
    return spans


def find_unknown_words(mask: str, processor: TextProcessor) -> Iterator[Span]:
    """Yield the words and symbols with a character that the corpus lacks: no model copies those."""
    has_unknown = processor.unknown_character.search
    for match in _WORD_OR_SYMBOL.finditer(mask) if has_unknown(mask) else ():
        if not has_unknown(word := match[0]):
            continue
        if word[0].isalpha() and re.match(_W, word):
            yield Span(*match.span(), _spell_word(word, processor))
        elif word[0].isalpha():  # In an unspaced script, no space may stand in for it.
            yield Span(*match.span())
        elif word in _PLAIN_MARKS and not has_unknown(_PLAIN_MARKS[word]):
            yield Span(*match.span(), _PLAIN_MARKS[word])
        else:
            yield _hide(mask, *match.span())
