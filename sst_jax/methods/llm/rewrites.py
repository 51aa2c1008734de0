"""The stage `rewrites`: pairs from an unpaired corpus, written by a language model and filtered."""

import dataclasses
import difflib
import functools
import itertools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path

import jax
import numpy as np
from numpy.typing import NDArray
from sklearn.feature_extraction.text import TfidfVectorizer

from sst_jax import cluster
from sst_jax.batching import classify
from sst_jax.config import flatten_identity, select_settings
from sst_jax.data.tokens import Ids, Ragged, Tokenizer
from sst_jax.errors import UserError
from sst_jax.methods.llm.config import LlmConfig
from sst_jax.methods.llm.examples import Direction
from sst_jax.methods.llm.generation import set_inference_dtype
from sst_jax.methods.llm.prompts import Prompts
from sst_jax.methods.llm.retries import Failure, propose_until_accepted
from sst_jax.nn.scorers import Scorer
from sst_jax.pretrained.hub import get_revision
from sst_jax.pretrained.llama import load_llama
from sst_jax.store.identity import StageSpec
from sst_jax.store.run import Run
from sst_jax.store.weights import load_weights, save_weights
from sst_jax.terminal import log_message
from sst_jax.training.prepare import TokenizedCorpus

EXAMPLE_COUNT = 8
_SEARCH_SIZE = 5000
"""The sentences of each style among which examples are sought."""
_PART_SIZE = 250
"""A part is a file of pairs. An interrupted stage resumes after its finished parts."""


def _list_ngrams(tokens: list[int]) -> list[tuple[int, ...]]:
    return [*zip(tokens, strict=True), *itertools.pairwise(tokens)]


def find_similar_pairs(first: Ragged, second: Ragged, count: int) -> list[tuple[int, int]]:
    """Return the indices of up to `count` pairs with the most similar tokens and bigrams.

    Each has a different edit: no token that one pair removes or adds is changed by an earlier one.
    """
    rows, other_rows = first.tolist(), second.tolist()
    # Without IDF, which would pair sentences that share a rare word and little else.
    vectorizer = TfidfVectorizer(
        analyzer=_list_ngrams, binary=True, use_idf=False, dtype=np.float32
    )
    vectors = vectorizer.fit_transform(rows + other_rows)
    cosines = (vectors[: len(rows)] @ vectors[len(rows) :].T).toarray()
    nearest, pairs, changed = cosines.argmax(axis=1), list[tuple[int, int]](), set[int]()
    for index in np.argsort(-cosines.max(axis=1), kind="stable").tolist():
        row, other_row = rows[index], other_rows[nearest[index]]
        edit = set(row).symmetric_difference(other_row)
        if row != other_row and changed.isdisjoint(edit) and len(pairs) < count:
            pairs.append((index, int(nearest[index])))
            changed |= edit
    return pairs


def _find_examples(
    sources: Ragged, targets: Ragged, tokenizer: Tokenizer
) -> tuple[tuple[str, ...], ...]:
    # Among short sentences, the similar ones would all be "great food ." and the like.
    sources, targets = (
        x.take(np.flatnonzero(x.lengths >= np.median(x.lengths))[:_SEARCH_SIZE])
        for x in (sources, targets)
    )
    first, second = (tokenizer.decode(x.tolist()) for x in (sources, targets))
    indices = find_similar_pairs(sources, targets, EXAMPLE_COUNT)
    return tuple((first[i], second[j]) for i, j in indices)


def _iter_parts(pools: list[Ids], count: int) -> Iterator[tuple[int, int, Ids]]:
    """Yield each part's source style, target style and rows. A direction has `count` rows."""
    for source, pool in enumerate(pools):
        for offset in range(1, len(pools)):
            rows = np.roll(pool, -count * (offset - 1))[:count]
            for start in range(0, len(rows), _PART_SIZE):
                yield source, (source + offset) % len(pools), rows[start : start + _PART_SIZE]


@dataclasses.dataclass(frozen=True)
class _PairFilter:
    config: LlmConfig
    data: TokenizedCorpus
    scorer: Scorer

    def has_style(self, sentences: Ragged, style: int) -> NDArray[np.bool_]:
        """Against the likeliest other style, since among many similar ones none is ever likely."""
        logits = classify(self.scorer, sentences).astype(np.float64)
        log_odds = logits[:, style] - np.delete(logits, style, axis=1).max(axis=1)
        return np.exp(-np.logaddexp(0, -log_odds)) >= self.config.rewrites.min_probability

    def sample_sentences(self, style: int, count: int) -> Ids:
        """Return the training rows that clearly have `style`, in a random order."""
        tokens, labels = self.data.train
        rng = np.random.default_rng([self.config.seed, style])
        rows = rng.permutation(np.flatnonzero(labels == style))[: 4 * count]
        if not len(rows := rows[self.has_style(tokens.take(rows), style)]):
            raise UserError(
                f"no sentence of the style {self.data.styles[style]} has a classifier probability "
                f"of at least {self.config.rewrites.min_probability}; lower "
                "rewrites.min_probability, in a new directory"
            )
        return rows

    def find_failures(self, target: int, rewrites: Mapping[str, str]) -> dict[str, Failure]:
        processor, failures = self.data.language, dict[str, Failure]()
        old, new = (processor.encode_lines(list(x)) for x in (rewrites, rewrites.values()))
        columns = rewrites, old.tolist(), new.tolist(), self.has_style(new, target)
        for source, before, after, has_style in zip(*columns, strict=True):
            overlap = difflib.SequenceMatcher(None, before, after, autojunk=False).ratio()
            if overlap < self.config.rewrites.min_overlap or not 0 < len(after) <= processor.window:
                failures[source] = "drift"
            elif before == after or not has_style:
                failures[source] = "style"
        return failures


def _load_pairs(
    directory: Path, part_count: int, data: TokenizedCorpus
) -> tuple[Ragged, Ragged, Ids]:
    parts = [load_weights(directory, f"{index}.safetensors") for index in range(part_count)]
    rewrites = Ragged.concatenate([Ragged(part["values"], part["bounds"]) for part in parts])
    rows, targets = (np.concatenate([part[key] for part in parts]) for key in ("rows", "target"))
    sentences, labels = data.train.take(rows)
    counts = np.bincount(targets, minlength=len(data.styles))
    listing = ", ".join(f"{n:,} into {style}" for n, style in zip(counts, data.styles, strict=True))
    log_message(f"rewrites: the filter kept {listing}; each is learned in both directions")
    if not len(rows):
        raise UserError(
            "no rewrite passed the filter; in a new directory, give a larger model to "
            "rewrites.pretrained, or lower rewrites.min_probability or rewrites.min_overlap"
        )
    sides = [sentences, rewrites], [rewrites, sentences]
    return *map(Ragged.concatenate, sides), np.concatenate([targets, labels])  # type: ignore[return-value]


def make_pairs(
    run: Run, config: LlmConfig, data: TokenizedCorpus, scorer: Scorer
) -> tuple[Ragged, Ragged, Ids]:
    """Run the stage, and return sources, rewrites and target styles, in the run's vocabulary.

    The model's examples are similar sentences of the corpus that have different styles.
    """
    settings, pair_filter = config.rewrites, _PairFilter(config, data, scorer)
    name, styles, tokens = settings.pretrained or config.pretrained, data.styles, data.train.tokens
    tokenizer, other_count = data.language.tokenizer, len(styles) - 1
    count = math.ceil(settings.sentences / len(styles) / other_count)  # For each direction.

    def build_stage(directory: Path) -> None:
        model = set_inference_dtype(load_llama(name), config.precision)
        pool_size = max(_SEARCH_SIZE, count * other_count)
        pools = [pair_filter.sample_sentences(style, pool_size) for style in range(len(styles))]

        @functools.lru_cache(1)
        def get_prompts(source: int, target: int) -> Prompts:
            pairs = _find_examples(
                tokens.take(pools[source]), tokens.take(pools[target]), tokenizer
            )
            return Prompts(model, Direction(styles[source], styles[target], pairs))

        parts = list(_iter_parts(pools, count))
        for index in range(jax.process_index(), len(parts), jax.process_count()):
            if (directory / (file := f"{index}.safetensors")).exists():
                continue
            log_message(f"rewrites: part {index + 1} of {len(parts)}")
            source, target, rows = parts[index]
            texts = tokenizer.decode(tokens.take(rows).tolist())
            propose_fn = get_prompts(source, target).propose_rewrites
            check_fn = functools.partial(pair_filter.find_failures, target)
            accepted = propose_until_accepted(propose_fn, check_fn, texts, settings.attempts)
            row_by_text = dict(zip(texts, rows, strict=True))
            kept = np.array([row_by_text[text] for text in accepted], np.int64)
            arrays = vars(data.language.encode_lines(list(accepted.values())))
            save_weights(
                directory, {"rows": kept, "target": np.full(len(kept), target), **arrays}, file
            )
        cluster.wait_for_all()

    identity = select_settings(flatten_identity(config), "rewrites", "seed")
    identity["rewrites.pretrained"] = name
    spec = StageSpec(identity, ["classifier"], get_revision(name))
    stage = run.run_stage("rewrites", spec, build_stage)
    return _load_pairs(stage.directory, len(stage.record.files), data)
