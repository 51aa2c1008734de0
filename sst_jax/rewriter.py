"""The interface between the text layer and any model that rewrites sentences."""

import abc
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sst_jax.data.tokens import BoolArray, Ids
from sst_jax.text.names import Classifier
from sst_jax.text.processor import TextProcessor

if TYPE_CHECKING:
    from flax.linen import Module

UNKNOWN_STYLE = -1
"""The source style of a sentence if the user gives none and there is no classifier."""

type CheckFn = Callable[[int, str], bool]
"""Whether the text layer would accept a rewrite of the sentence with the given index."""


class Rewrites(NamedTuple):
    """One rewrite of each sentence. A sentence that could not be rewritten is returned as it is."""

    texts: Sequence[str]
    strengths: NDArray[np.float64] | None = None
    """The strength used for each, if the method has one; NaN where none changed the style."""
    get_candidates: Callable[[int], Iterable[tuple[str, float]]] | None = None
    """From a sentence's index to its rewrites and their scores, best first, if it has several."""
    skipped: BoolArray | None = None
    """The sentences that the method left alone, since it found them in the target style."""
    estimate_acceptability: Callable[[Ids, Sequence[str]], NDArray[np.floating]] | None = None
    """From sentences' indices and a rewrite of each, to the probability that a reader accepts it.
    A method that gives this also has the option `min_acceptability`."""


class Rewriter(abc.ABC):
    """Rewrites sentences, from text to text. It needs no run directory and no classifier.

    The text layer splits the user's texts into sentences, puts substitutes in place of protected
    spans, and afterwards restores the spans and discards any rewrite that damages one.
    """

    styles: tuple[str, ...]
    targets: tuple[str, ...] = ()
    """The styles that it can write, if not all of them."""
    processor: TextProcessor
    """The model's own tokenizer, the form of text that it expects, and its maximum length."""
    classify: Classifier | None = None
    """From sentences to the logits of `styles`. Without it, every sentence is rewritten."""
    can_omit_spans: bool = True
    """Whether a rewrite that damages a span may be repeated on the sentence without its spans,
    which are then put back by position. That suits only a model that edits a few words."""
    classifier: Module | None = None
    generator: Module | None = None
    """The unbound Flax modules that `Model` exposes, if there are any."""

    @abc.abstractmethod
    def __call__(
        self, sentences: Sequence[str], source: Ids, target: Ids, options: Any
    ) -> Rewrites:
        """Rewrite each of `sentences` from its `source` style to its `target` style.

        Styles are indices into `styles`. `options` is the `transfer` section of the config.
        """

    def rewrite_with_check(
        self, sentences: Sequence[str], source: Ids, target: Ids, options: Any, _check_fn: CheckFn
    ) -> Rewrites:
        """Like a call. A method that can propose again overrides this, and uses the check."""
        return self(sentences, source, target, options)
