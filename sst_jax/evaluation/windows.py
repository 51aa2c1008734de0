"""Run a pretrained model on texts of any length, by splitting those that exceed its window."""

import collections
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from sst_jax.pretrained.model import Pretrained


def split_to_window(model: Pretrained, text: str, token_count: int) -> list[str]:
    """Bisect `text`, at a space if possible, until each chunk fits in the model's window."""
    if token_count <= model.network.max_length or len(text) < 2:
        return [text]
    middle = len(text) // 2
    space = text.rfind(" ", middle // 2 + 1, middle + 1)
    halves = (text[:middle], text[middle:]) if space < 0 else (text[:space], text[space + 1 :])
    return [
        chunk
        for half, token_ids in zip(halves, model.encode(halves), strict=True)
        for chunk in split_to_window(model, half, len(token_ids))
    ]


def _map_chunks[Result](
    model: Pretrained, function: Callable[[list[str]], Iterable[Result]], texts: Sequence[str]
) -> list[list[Result]]:
    """Apply `function` to all chunks in one batch, and group its results by text."""
    chunks = [
        split_to_window(model, text, len(token_ids))
        for text, token_ids in zip(texts, model.encode(texts), strict=True)
    ]
    results = iter(function(list(itertools.chain.from_iterable(chunks))))
    return [list(itertools.islice(results, len(text_chunks))) for text_chunks in chunks]


def compute_nll(model: Pretrained, texts: Sequence[str]) -> list[np.ndarray]:
    """Return each text's negative log-likelihood and token count, summed over its chunks."""
    return [np.sum(rows, axis=0) for rows in _map_chunks(model, model.compute_nll, texts)]


def classify_texts(model: Pretrained, texts: Sequence[str]) -> list[str]:
    """Return for each text the label of the chunks that contain most of its characters."""

    def vote(chunks: list[str]) -> list[collections.Counter[str]]:
        labelled = zip(model.classify(chunks), chunks, strict=True)
        return [collections.Counter({label: len(chunk) + 1}) for label, chunk in labelled]

    return [
        sum(votes, collections.Counter()).most_common(1)[0][0]
        for votes in _map_chunks(model, vote, texts)
    ]


def embed_tokens(model: Pretrained, texts: Sequence[str]) -> list[np.ndarray]:
    """Return each text's token vectors, between one start marker and one end marker."""
    return [
        np.concatenate([chunks[0][:1], *(chunk[1:-1] for chunk in chunks), chunks[-1][-1:]])
        for chunks in _map_chunks(model, model.compute_hidden_states, texts)
    ]
