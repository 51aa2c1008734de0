"""What `Model.report` returns, and `transfer --json` prints."""

from typing import Literal

import msgspec

from sst_jax.text.edits import Edit

Status = Literal["moved", "unmoved", "abstained", "skipped"]


class Candidate(msgspec.Struct, frozen=True):
    """One rewrite of a sentence."""

    text: str
    score: float
    """By the method's own measure; higher is better."""


class Sentence(msgspec.Struct, frozen=True):
    """The result for `source[start:end]`."""

    start: int
    end: int
    output: str
    status: Status
    """moved: rewritten, and the classifier, if any, assigns it the target style. unmoved: the
    rewrite failed. abstained: left as it was, since its rewrite's `acceptability` was too low.
    skipped: it has the target style, no clear style or no prose."""
    style: str | None
    """Its source style. None if that is unknown, or it has no prose that the model can read."""
    probability: float | None
    """Of the target style in `output`, by the model's classifier. None without one."""
    strength: float | None
    """The strength that was used. None if the method has none, or none moved it."""
    candidates: list[Candidate]
    """Best first, if the method ranks several."""
    acceptability: float | None = None
    """The estimated probability that its rewrite is acceptable, if the method estimates that."""


class Result(msgspec.Struct, frozen=True):
    """The rewrite of one text."""

    source: str
    output: str
    edits: list[Edit]
    """In order. Making them in `source` gives `output`."""
    sentences: list[Sentence]
