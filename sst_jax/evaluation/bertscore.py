"""BERTScore (Zhang et al. 2020), without idf weights or rescaling."""

from collections.abc import Sequence

import numpy as np

from sst_jax.errors import UserError
from sst_jax.evaluation.measure import Measure, make_percentage
from sst_jax.evaluation.metrics import format_reference_count
from sst_jax.evaluation.systems import System
from sst_jax.evaluation.windows import embed_tokens
from sst_jax.pretrained.hub import load_pretrained
from sst_jax.pretrained.model import Pretrained

_PAIRS_PER_CHUNK = 2000


def compute_f1(output: np.ndarray, reference: np.ndarray) -> float:
    """Return the greedy-matching F1. Start and end markers are matched against, but not scored."""
    if min(len(output), len(reference)) <= 2:
        return 0.0
    a, b = (x / np.linalg.norm(x, axis=1, keepdims=True) for x in (output, reference))
    similarity = a @ b.T
    precision, recall = similarity[1:-1].max(axis=1).mean(), similarity[:, 1:-1].max(axis=0).mean()
    return float(2 * precision * recall / (precision + recall))


def _score_pairs(
    model: Pretrained, pairs: Sequence[tuple[str, str]]
) -> dict[tuple[str, str], float]:
    scores: dict[tuple[str, str], float] = {}
    for start in range(0, len(pairs), _PAIRS_PER_CHUNK):
        chunk = pairs[start : start + _PAIRS_PER_CHUNK]
        texts = list({text: None for pair in chunk for text in pair})
        embeddings = embed_tokens(model, [text.strip() for text in texts])
        vectors = dict(zip(texts, embeddings, strict=True))
        scores |= {(a, b): compute_f1(vectors[a], vectors[b]) for a, b in chunk}
    return scores


def compute_bertscore(name: str, layer: int, systems: Sequence[System]) -> list[Measure]:
    """Return each system's mean over sentences of the maximum F1 against any reference."""
    model = load_pretrained(name, layer)
    if model.network.causal:
        raise UserError(f"{name} is a language model, and BERTScore needs an encoder")
    # Sorting by source groups its rewrites and references in one chunk, to encode each once.
    rewrites = sorted((r for system in systems for r in system.rewrites), key=lambda r: r.source)
    scores = _score_pairs(
        model, list({(r.output, x): None for r in rewrites for x in r.references})
    )
    return [
        make_percentage(
            [max((scores[r.output, x] for x in r.references), default=0) for r in system.rewrites],
            f"{model.signature}|layer:{layer}|{format_reference_count(system.references)}"
            "|text:as-written|idf:no|rescale:no",
            [bool(row) for row in system.references],
        )
        for system in systems
    ]
