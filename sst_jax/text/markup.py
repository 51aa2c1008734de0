"""Finds the HTML, Markdown and code in a text. The words inside markup remain prose."""

import functools
import itertools
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from sst_jax.text.spans import Span

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.rules_block import StateBlock

RAW_ELEMENTS = "script|style|pre|code|textarea|svg|math|kbd|samp|var|tt"
"""HTML elements whose content is not prose."""
FENCE = r"(?P<fence>`{3,}+|~{3,}+)(?:[a-z][^`~]*+|[ \t]*+[\w+#.-]*+[ \t]*+|[^`~={]*+[={][^`]*+)$"
"""Opens a fenced code block. `~~~ Worst place ever` does not, as its info string is prose."""
TAG_ATTRIBUTES = r"""(?:[^<>"']|"[^"]*+"|'[^']*+')*+"""
_INLINE_CODE_ELEMENTS = frozenset(["code", "kbd", "samp", "var", "tt", "math"])
_PHRASING_ELEMENT = re.compile(
    "[abiqsu]|abbr|big|cite|del|em|font|img|ins|mark|small|span|strike|strong|sub|sup|time|wbr"
)
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n|$)")
_HAS_BLOCKS = re.compile(r"[\r\n]|^(?:[-\s#>*+=`~<\[\ufeff]|__|\d+[.)])")
_FRONT_MATTER = re.compile(r"(---|\+\+\+)\r?\n(?=[\w-]+ ?[:=]).*?\n\1(?=\r?\n|$)", re.DOTALL)
_CODE_CHARACTER = re.compile(r"[=(){}\[\];<>_$#]")
_INLINE = re.compile(
    rf"""(?P<escape>\\(?=[*_\[\]<>`#|~!.()+-])(?<!\w\\).)
    | (?<![\w`])(?P<ticks>`++)(?!(?<=``)\ [^`]*\ '')  # a tokenised corpus quotes with `` and ''
    | (?P<comment><!--|<!\[CDATA\[|<\?(?=\w))
    | (?P<autolink><(?:[a-z][\w+.-]++:|[\w.+-]++@)[^\s<>]++>)
    | <(?P<slash>/?)(?P<tag>!?[a-z][\w:.-]*+)(?=[\s/>]){TAG_ATTRIBUTES}>
    | (?P<image>!?)\[(?P<label>(?:[^\[\]]|\[[^\[\]]*+\])*+)\]
    | (?P<marker>(?:^|(?<=[\r\n]))[ \t]*+(?:[-*+•◦▪‣–—>]++|\(?(?:\d{{1,3}}|[a-z]|[ivx]{{2,4}})\)
        | (?:\d{{1,3}}(?:\.\d{{1,3}})*|(?-i:[a-z]|[ivx]{{2,4}}))\.)(?=[ \t]))
    | (?P<cell>\|++)""",
    re.IGNORECASE | re.VERBOSE,
)
_LINK_TARGET = re.compile(r"\((?:[^()\n]|\([^()\n]*+\))*+\)|\[[^\[\]\n]*+\]")
_TERMINATORS = {"<!--": "-->", "<![cdata[": r"\]\]>", "<?": r"\?>"}


class Excerpt(str):
    """One line of a document, of which only `[start:end]` can be prose."""

    start: int
    end: int

    def __new__(cls, line: str, start: int, end: int) -> Excerpt:
        excerpt = super().__new__(cls, line)
        excerpt.start, excerpt.end = start, end
        return excerpt


@functools.cache
def _build_block_parser() -> MarkdownIt:
    from markdown_it import MarkdownIt  # Plain prose does not wait for this import.
    from markdown_it.rules_block import fence

    parser, opening = MarkdownIt("commonmark").enable("table"), re.compile(FENCE)

    def parse_fence(state: StateBlock, line: int, end_line: int, silent: bool) -> bool:
        start, end = state.bMarks[line] + state.tShift[line], state.eMarks[line]
        return bool(opening.match(state.src, start, end)) and fence(state, line, end_line, silent)

    interruptible = ["paragraph", "reference", "blockquote", "list"]
    parser.block.ruler.at("fence", parse_fence, {"alt": interruptible})
    return parser.disable(["inline", "text_join"])


def _is_indented_prose(text: str, block: str, block_count: int) -> bool:
    """Whether an indented `block` is not code: a tag in HTML, or words in HTML or alone."""
    is_html = text[:1000].lstrip().startswith("<")
    if block.lstrip().startswith("<"):
        return is_html
    is_element_content = is_html and text.endswith((">", ">\n", ">\r\n"))
    return (block_count == 1 or is_element_content) and not _CODE_CHARACTER.search(block)


def _find_content(text: str) -> Iterator[tuple[int, int, bool]]:
    """Yield the range of each line of inline content, and whether it starts a block."""
    if not _HAS_BLOCKS.search(text):
        yield 0, len(text), True
        return
    offsets = [0, *itertools.accumulate(map(len, _LINE.findall(text)))]
    position = front_matter.end() if (front_matter := _FRONT_MATTER.match(text)) else 0
    tokens = _build_block_parser().parse(text.removeprefix("\ufeff"))
    blocks = [token for token in tokens if token.map and token.content and token.type != "fence"]
    for token in blocks:
        if token.type == "code_block" and not _is_indented_prose(text, token.content, len(blocks)):
            continue
        first_line = token.map[0]  # type: ignore[index]
        for index, line in enumerate(token.content.rstrip("\n").split("\n"), first_line):
            content = line.strip()
            start = text.find(content, max(position, offsets[index]), offsets[index + 1])
            if content and start >= 0:
                position = start + len(content)
                yield start, position, index == first_line


def _mask_blocks(text: str) -> tuple[list[Span], list[tuple[int, int]]]:
    """Return the block structure of `text` as spans, and the range of each block of content."""
    spans, blocks, position = [], list[tuple[int, int]](), 0
    for start, end, starts_block in _find_content(text):
        if starts_block or not blocks:
            blocks.append((start, end))
            spans.append(Span(position, start, None))
        else:
            blocks[-1] = blocks[-1][0], end
            if text[position:start].strip():  # the `>` of a block quote
                spans.append(Span(position, start, " "))
        position = end
    return [*spans, Span(position, len(text), None)], blocks


class _InlineScanner:
    """Collects the inline markup of one text, block after block."""

    def __init__(self, text: str, noun: str) -> None:
        self.spans: list[Span] = []
        self._text, self._noun, self._position = text, noun, 0
        self._absent: set[tuple[str, int]] = set()

    def _find_terminator(self, pattern: str, start: int, end: int) -> int | None:
        """Return the end of the next match. Failures are cached, which keeps the time linear."""
        if (pattern, end) not in self._absent:
            if match := re.compile(pattern, re.IGNORECASE).search(self._text, start, end):
                return match.end()
            self._absent.add((pattern, end))
        return None

    def _read_tag(self, match: re.Match[str]) -> Span:
        name = match["tag"].lower()
        if not match["slash"] and not match[0].endswith("/>") and re.fullmatch(RAW_ELEMENTS, name):
            end = self._find_terminator(rf"</{name}\s*>", match.end(), len(self._text))
            if end:
                return Span(
                    match.start(), end, self._noun if name in _INLINE_CODE_ELEMENTS else None
                )
        return Span(*match.span(), "" if _PHRASING_ELEMENT.fullmatch(name) else None)

    def _read_link(self, match: re.Match[str], block_end: int) -> Span:
        """Return the opening span of a link, or all of a bracket that may name a reference."""
        target = _LINK_TARGET.match(self._text, match.end(), block_end)
        if not target or target[0] == "[]":
            is_word = len(match["label"]) > 2 and match["label"][0].isalpha()  # not [x] or [^1]
            return Span(match.end("image"), (target or match).end(), self._noun if is_word else "")
        self.spans.append(Span(match.end("label"), target.end()))
        return Span(match.start(), match.start("label"))

    def _read_span(self, match: re.Match[str], block_end: int) -> Span | None:
        if match["tag"]:
            return self._read_tag(match)
        if match["label"] is not None:
            return self._read_link(match, block_end)
        if ticks := match["ticks"]:
            end = self._find_terminator(rf"(?<!`){ticks}(?!`)", match.end(), block_end)
            return Span(match.start(), end, self._noun) if end else None
        if opener := match["comment"]:
            end = self._find_terminator(_TERMINATORS[opener.lower()], match.end(), len(self._text))
            return Span(match.start(), end or match.end())
        return Span(
            *match.span(), self._noun if match["autolink"] else "" if match["escape"] else None
        )

    def scan(self, start: int, end: int) -> None:
        while match := _INLINE.search(self._text, max(start, self._position), end):
            count = len(self.spans)
            span = self._read_span(match, end)
            self._position = span.end if span else match.end()
            if len(self.spans) > count:  # A link: its label can hold markup, and its target cannot.
                target = self.spans[-1]
                self.scan(self._position, target.start)
                self._position = max(self._position, target.end)
            if span:
                self.spans.append(span)


def find_markup(text: str, noun: str) -> list[Span]:
    """Return the spans of markup and code, which can overlap. Inline code is read as `noun`."""
    if isinstance(text, Excerpt):
        spans = find_markup(text[text.start : text.end], noun)
        shifted = [Span(s.start + text.start, s.end + text.start, s.substitute) for s in spans]
        return [Span(0, text.start, None), *shifted, Span(text.end, len(text), None)]
    spans, blocks = _mask_blocks(text)
    scanner = _InlineScanner(text, noun)
    for start, end in blocks:
        scanner.scan(start, end)
    return spans + scanner.spans
