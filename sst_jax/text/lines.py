"""Tracks the code and markup that span several lines of a file whose lines are separate texts.

markdown-it parses only whole documents, but a line must be answered before the next one arrives.
"""

import re

from sst_jax.text.markup import FENCE, RAW_ELEMENTS, TAG_ATTRIBUTES, Excerpt

_QUOTE_PREFIX = re.compile(r"(?: {0,3}> ?)*+")
_LIST_MARKER = re.compile(r"[ \t]*+(?:(?:[-*+]|\d{1,9}[.)])[ \t]{1,4}(?![ \t]))++")
_FENCE = re.compile(rf"[ \t]*+{FENCE}")
_ENDS_PARAGRAPH = re.compile(r"[ \t]*+(?:#{1,6}[ \t]|[-=*_ ]*+$)")
_FRONT_MATTER_FIELD = re.compile(r"[\w-]+ ?[:=]|[ \t]|- |#|\[|$")
_HTML_OPENER = re.compile(
    rf"""(?P<ticks>`++)[^`]++(?P=ticks)
    | (?P<comment><!--)
    | <(?P<raw>{RAW_ELEMENTS})(?=[\s>]|$){TAG_ATTRIBUTES}(?:(?<!/)>|$)
    | (?P<tag><[a-z][\w:-]*+(?=\s|$){TAG_ATTRIBUTES}(?P<quote>"[^"]*+|'[^']*+)?$)""",
    re.IGNORECASE | re.VERBOSE,
)
_TAG_END = rf"<{TAG_ATTRIBUTES}>"
_CODE_INDENT = 4
_SENTENCE = re.compile(r"""["“]?[A-Z][a-z'’]*+,? [^={}\[\]<>_]*[.!?]["”]?\s*""")


class LineScanner:
    """Give `mark_line` each line of one file, in order and without its line ending.

    Unless the file `is_markdown`, an indented line of whole sentences is a paragraph, not code.
    """

    def __init__(self, is_markdown: bool = True) -> None:
        self._is_markdown = is_markdown
        self._line_number = self._list_indent = 0
        self._in_paragraph = self._in_front_matter = False
        self._is_html: bool | None = None
        self._terminator: re.Pattern[str] | None = None
        """Matches a line up to the end of the open construct."""
        self._tag_prefix = ""
        """Stands for the earlier lines of an open tag: its start, and any open quote."""
        self._ends_at_blank_line = False
        self._opening_line_number = 0

    def describe_unclosed(self) -> str | None:
        """Return a warning if lines were skipped since a fence or tag was never closed."""
        if not self._terminator or self._opening_line_number == self._line_number:
            return None
        return (
            f"line {self._opening_line_number:,} opens a code fence, comment or tag that is never "
            f"closed, so the lines after it were not rewritten; close it, or give independent "
            "texts as a table"
        )

    def _open(self, terminator: str, ends_at_blank_line: bool = False) -> None:
        self._terminator = re.compile(terminator, re.IGNORECASE)
        self._ends_at_blank_line, self._opening_line_number = ends_at_blank_line, self._line_number

    def _find_open_html(self, line: str, position: int) -> int:
        """Return the start of the construct that `line` leaves open, or the length of `line`."""
        is_markup_line = position > 0 or line.lstrip().startswith("<")
        while match := _HTML_OPENER.search(line, position):
            position = match.end()
            if match["ticks"]:
                continue
            if match["tag"]:
                if not is_markup_line and "=" not in match[0]:
                    break
                self._open(_TAG_END, ends_at_blank_line=True)
                self._tag_prefix = f"<a {(match['quote'] or '')[:1]}"
                return match.start()
            terminator = ".*?-->" if match["comment"] else rf".*?</{match['raw']}\s*>"
            if closing := re.compile(terminator, re.IGNORECASE).match(line, position):
                position = closing.end()
            elif is_markup_line or match["comment"] or not line[position:].strip():
                self._open(terminator, not is_markup_line and bool(match["comment"]))
                return match.start()
            else:  # A sentence that mentions a tag.
                break
        return len(line)

    def _is_front_matter(self, line: str) -> bool:
        is_delimiter = line.rstrip() in ("---", "+++")
        if self._line_number == 1:
            self._in_front_matter = is_delimiter
        elif self._in_front_matter:
            self._in_front_matter = not is_delimiter and bool(_FRONT_MATTER_FIELD.match(line))
        return self._in_front_matter

    def _find_prose_start(self, line: str) -> int | None:
        """Return the offset after the indentation, or None if `line` is code or opens a fence."""
        start = _QUOTE_PREFIX.match(line).end()  # type: ignore[union-attr]
        content = line[start:].lstrip(" \t")
        if not content:
            self._in_paragraph = False
            return 0
        indent = len(line[start : len(line) - len(content)].expandtabs(_CODE_INDENT))
        if self._is_html is None:  # An indented first line is left to `find_markup`.
            self._is_html, self._in_paragraph = content[0] == "<", indent >= _CODE_INDENT
            if self._in_paragraph:
                return 0
        if not self._in_paragraph:
            self._list_indent = min(self._list_indent, indent)
            is_html = self._is_html and content[0] == "<"
            is_prose = is_html or (not self._is_markdown and _SENTENCE.fullmatch(content))
            if indent >= self._list_indent + _CODE_INDENT and not is_prose:
                return None
        if marker := _LIST_MARKER.match(line, start):
            self._list_indent = len(marker[0].expandtabs(_CODE_INDENT))
        self._in_paragraph = not _ENDS_PARAGRAPH.match(line, start)
        if fence := _FENCE.match(line, marker.end() if marker else start):
            prefix = f"[ \t>]{{0,{len(line[: fence.start('fence')].expandtabs(4)) + 3}}}"
            self._open(f"{prefix}{fence['fence']}+[ \t]*$")
            self._in_paragraph = False
            return None
        return 0 if start else len(line) - len(content)

    def _find_closing(self, line: str, terminator: re.Pattern[str]) -> int | None:
        """Return the offset in `line` at which the open construct ends, or None if it continues."""
        prefix, self._tag_prefix = self._tag_prefix, ""
        if closing := terminator.match(prefix + line):
            return closing.end() - len(prefix)
        if self._ends_at_blank_line and not line.strip():
            return 0
        if prefix:
            if not (tag := _HTML_OPENER.match(prefix + line)):
                return 0  # It was no tag.
            self._tag_prefix = f"<a {(tag['quote'] or '')[:1]}"
        return None

    def mark_line(self, line: str) -> str:
        """Return `line`, as an `Excerpt` if other lines show that a part of it is not prose."""
        self._line_number += 1
        if self._is_front_matter(line):
            return Excerpt(line, 0, 0)
        html_start = 0
        if self._terminator:
            if (start := self._find_closing(line, self._terminator)) is None:
                return Excerpt(line, 0, 0)
            self._terminator, html_start = None, start
        elif self._in_paragraph and line[:1].isalpha():
            start = 0
        elif (start := self._find_prose_start(line)) is None:
            return Excerpt(line, 0, 0)
        end = self._find_open_html(line, html_start) if "<" in line else len(line)
        return line if (start, end) == (0, len(line)) else Excerpt(line, start, end)
