"""Sentence boundaries, and the language codes that select their rules."""

import functools
import re

import sentencex

from sst_jax.errors import UserError

_DEFAULT_LANGUAGE = "en"
_PAIRED_MARK = re.compile(r"""["()\[\]]""")
_QUOTATION_START = re.compile(r'(?<![^\s(\[])"\w')
_QUOTATION_END = re.compile(r'(?<=\d)"|(?<=\S)"(?!\w)')
_CLOSING_MARKS = {'"': "”", "(": ")", "[": "]", "'": "’"}
# The leading character class lets the regex engine skip all other characters quickly.
_NEVER_OPENS = re.compile(
    r"['(\[](?:"
    r"(?:(?<=[:;=][(\[])|(?<=[:;=][-'][(\[]))[(\[]*+(?!\w)"  # emoticons
    r"|(?<=\d')'"  # inches
    r"|(?<=')(?<!\w')(?=(?i:\d\ds?|em|till?|cause|cuz|tis|bout|round|n)\b(?!'))"  # elisions
    r")"
)


@functools.cache
def _parse_language(code: str) -> str | None:
    """Return the primary subtag of a BCP 47 `code` in any case, or None if it is not valid."""
    if code == _DEFAULT_LANGUAGE:
        return code
    import langcodes  # Deferred, since it takes 0.1 s.

    return langcodes.Language.get(code).language if langcodes.tag_is_valid(code) else None


def check_language(code: str) -> None:
    if _parse_language(code) is None:
        raise UserError(
            f"table.language: unknown language code {code!r}; give one such as en, de, ja or pt-BR"
        )


def _close_marks(match: re.Match[str]) -> str:
    return "".join(_CLOSING_MARKS[mark] for mark in match[0])


def _neutralize_stray_marks(text: str) -> str:
    """Replace each mark that opens no quotation or parenthesis with its closing form.

    sentencex never splits between paired marks, so two inch marks would join the sentences
    between them. The result has the length of `text`.
    """
    text = _NEVER_OPENS.sub(_close_marks, text)
    if '"' not in text and "(" not in text and "[" not in text:
        return text
    stray_indices = []
    open_indices: dict[str, list[int]] = {'"': [], "(": [], "[": []}
    for match in _PAIRED_MARK.finditer(text):
        mark, index = match[0], match.start()
        if mark in "([":
            open_indices[mark].append(index)
        elif mark in ")]":
            del open_indices["(" if mark == ")" else "["][-1:]
        elif _QUOTATION_START.match(text, index):
            stray_indices += open_indices[mark]
            open_indices[mark] = [index]
        elif open_indices[mark]:
            open_indices[mark].pop()
        elif _QUOTATION_END.match(text, index):
            stray_indices.append(index)
        else:
            open_indices[mark].append(index)
    stray_indices += [index for indices in open_indices.values() for index in indices]
    if not stray_indices:
        return text
    characters = list(text)
    for index in stray_indices:
        characters[index] = _CLOSING_MARKS[text[index]]
    return "".join(characters)


def find_sentence_spans(
    text: str, language: str = _DEFAULT_LANGUAGE, *, legacy: bool = False
) -> list[tuple[int, int]]:
    """Return the start and end index of each sentence. Only white space lies outside them.

    `legacy` passes `text` and `language` to sentencex as they are; see `load_corpus`.
    """
    segmented_text = text
    if not legacy:
        segmented_text = _neutralize_stray_marks(text)
        language = _parse_language(language) or language
    spans = []
    for boundary in sentencex.get_sentence_boundaries(language, segmented_text):
        start, end = boundary["start_index"], boundary["end_index"]
        if sentence := text[start:end].strip():
            start = text.index(sentence, start)
            spans.append((start, start + len(sentence)))
    return spans
