"""The first stages of every method: a tokenizer, and the corpus as arrays."""

import dataclasses
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from sst_jax.config import Config, flatten_identity, select_settings
from sst_jax.data.bpe import remove_rare_pieces
from sst_jax.data.corpus import Corpus
from sst_jax.data.tables.json_lines import encode_json_line
from sst_jax.data.tokens import Ids, Ragged, Tokenizer
from sst_jax.errors import UserError
from sst_jax.store.arrays import load_array, load_ragged, save_array, save_ragged
from sst_jax.store.files import locate, open_atomically, write_atomically
from sst_jax.store.identity import StageSpec
from sst_jax.store.language import (
    WINDOW,
    load_language,
    load_vocabulary,
    save_style_marks,
    save_vocabulary,
)
from sst_jax.store.record import get_stage_directory
from sst_jax.store.run import Run
from sst_jax.terminal import log_message
from sst_jax.text.processor import TextProcessor, normalise_line
from sst_jax.text.surface import Conventions
from sst_jax.training.paired import detect_shared_conventions, normalise_split, save_reference_sets
from sst_jax.training.summary import TOO_LONG, log_corpus_summary
from sst_jax.training.tokenizer import TokenizerTrainer
from sst_jax.training.topics import balance_training_set, run_topics_stage

_CHUNK_SIZE = 20_000
_PRIOR_COUNT = 3
_WHITESPACE_ONLY = Conventions(lowercase=False, tokenised=False)
"""Changes only white space, of which a model reads one space between words."""


class Examples(NamedTuple):
    tokens: Ragged
    labels: Ids

    def take(self, rows: Ids) -> "Examples":
        return Examples(self.tokens.take(rows), self.labels[rows])


@dataclasses.dataclass(frozen=True)
class TrainingSet:
    """All that a training step needs to know of a corpus."""

    styles: tuple[str, ...]
    vocab_size: int
    train: Examples

    def compute_token_rates(self) -> NDArray[np.float32]:
        """For each style, the share of its text that each token makes up; never quite 0."""
        (tokens, labels), shape = self.train, (len(self.styles), self.vocab_size)
        counts, step = np.zeros(shape), _CHUNK_SIZE
        for start, part in zip(range(0, len(labels), step), tokens.iter_chunks(step), strict=True):
            np.add.at(
                counts, (np.repeat(labels[start : start + step], part.lengths), part.values), 1
            )
        totals = counts.sum(axis=1, keepdims=True)
        return (counts / totals + _PRIOR_COUNT / totals.mean()).astype(np.float32)


@dataclasses.dataclass(frozen=True)
class TokenizedCorpus(TrainingSet):
    """A corpus ready to train on."""

    language: TextProcessor
    dev: Examples


def load_examples(directory: Path, split: str) -> Examples:
    return Examples(load_ragged(directory, split), load_array(directory, f"{split}.labels"))


def _encode_texts(
    texts: Sequence[str], tokenizer: Tokenizer, conventions: Conventions
) -> list[Ragged]:
    """In parts and in a narrow type, since whole copies of a large corpus would not fit."""
    parts = []
    for start in range(0, len(texts), _CHUNK_SIZE):
        chunk = texts[start : start + _CHUNK_SIZE]
        ids = tokenizer.encode([normalise_line(text, conventions) for text in chunk])
        parts.append(Ragged.from_rows(ids, np.min_scalar_type(tokenizer.vocab_size)))
    return parts


def _check_coverage(parts: list[Ragged], tokenizer: Tokenizer) -> None:
    unknown = sum(tokenizer.is_byte_fallback[part.values].sum() for part in parts)
    if (share := unknown / sum(len(part.values) for part in parts)) > 0.05:
        raise UserError(
            f"init_from: that run's tokenizer does not know {share:.0%} of this corpus, so "
            "the model could not write it; train from scratch, in a new directory"
        )


def _choose_window(corpus: Corpus, lengths: dict[str, Ids], max_tokens: int) -> int:
    """A length that nearly all sentences fit, and some of each style in each split."""
    # A few very long sentences would widen a whole bucket, and teach the model little.
    window = int(np.quantile(lengths["train"], 0.999, method="higher"))
    for name, sizes in lengths.items():
        labels = np.array(getattr(corpus, name).labels, np.int32)
        for label, style in enumerate(corpus.styles):
            if (shortest := int(sizes[labels == label].min())) > max_tokens:
                raise UserError(
                    f"every {name} sentence of style {style!r} is longer than {max_tokens} tokens; "
                    "put one sentence on a line, or raise tokenizer.max_tokens, and train in a new "
                    "directory"
                )
            window = max(window, shortest)
    return min(window, max_tokens)


def _save_examples(
    directory: Path, corpus: Corpus, splits: dict[str, list[Ragged]], max_tokens: int
) -> None:
    """Store the sentences that fit the window, and list the others."""
    lengths = {name: np.concatenate([p.lengths for p in parts]) for name, parts in splits.items()}
    window, too_long = _choose_window(corpus, lengths, max_tokens), []
    write_atomically(directory / WINDOW, str(window).encode())
    for name, parts in splits.items():
        split, fits = getattr(corpus, name), lengths[name] <= window
        for i, part in enumerate(parts):  # in place, which frees each old part for the next
            parts[i] = part.take(np.flatnonzero(part.lengths <= window))
        save_ragged(directory, name, Ragged.concatenate(parts))
        save_array(directory, f"{name}.labels", np.array(split.labels, np.int32)[fits])
        too_long += [split.texts[i] for i in np.flatnonzero(~fits)]
    with open_atomically(directory / TOO_LONG) as file:
        file.writelines(encode_json_line({"text": text}) for text in too_long)


def prepare(run: Run, config: Config, corpus: Corpus, tokenizer_trainer: TokenizerTrainer) -> None:
    """Run the stages `tokenizer`, `topics` and `tokens`."""
    flat, fingerprint = flatten_identity(config), {"corpus": corpus.fingerprint}

    def train_tokenizer(directory: Path) -> None:
        log_message(f"tokenizer: learning from {len(corpus.train):,} sentences")
        if corpus.pairs:
            conventions = detect_shared_conventions(corpus)
            texts = normalise_split(corpus.train, conventions).texts
        else:
            conventions = Conventions.of(texts := corpus.train.texts)
        model = tokenizer_trainer.train_model(texts, conventions)
        model = remove_rare_pieces(model, texts, config.tokenizer.min_sentences)
        save_vocabulary(directory, model, conventions)

    if config.init_from:
        vocabulary = run.inherit(locate(config.init_from), "tokenizer", "tokenizer")
    else:
        settings = select_settings(flat, "tokenizer.vocab_size", "tokenizer.min_sentences")
        settings |= {"pretrained": config.pretrained} if config.pretrained else {}
        spec = StageSpec(settings | fingerprint, external=tokenizer_trainer.get_external())
        vocabulary = run.run_stage("tokenizer", spec, train_tokenizer)

    tokenizer, conventions = load_vocabulary(vocabulary.directory)
    # Another run's tokenizer reads text as that run's corpus was written.
    conventions = conventions if config.init_from or corpus.pairs else _WHITESPACE_ONLY
    encode_texts = partial(_encode_texts, tokenizer=tokenizer, conventions=conventions)
    settings = select_settings(flat, "tokenizer.max_tokens", "balance_topics")
    settings |= fingerprint | {"inherits_tokenizer": bool(config.init_from)}
    is_topic = run_topics_stage(run, config, corpus, settings, encode_texts, tokenizer.vocab_size)

    def encode(directory: Path) -> None:
        splits = {name: encode_texts(getattr(corpus, name).texts) for name in ("train", "dev")}
        if config.init_from:
            _check_coverage(splits["train"], tokenizer)
        max_tokens = config.tokenizer.max_tokens
        if config.init_from and config.freezes_parent:
            max_tokens = min(max_tokens, load_language(locate(config.init_from)).window)
        _save_examples(directory, corpus, splits, max_tokens)
        if config.balance_topics or is_topic is not None:
            balance_training_set(directory, tokenizer, is_topic)
        save_style_marks(directory, tokenizer)
        if corpus.pairs:
            save_reference_sets(directory, corpus)

    # A corpus that is not subsampled has the same stage with or without `auto_balance_topics`.
    parents = ["tokenizer"] if is_topic is None else ["tokenizer", "topics"]
    if config.init_from and config.freezes_parent:  # Its window limits this run's.
        run.inherit(locate(config.init_from), config.inherited_stage, config.inherited_stage)
        parents.append(config.inherited_stage)
    directory = run.run_stage("tokens", StageSpec(settings, parents), encode).directory
    data = load_tokenized_corpus(run)
    if corpus.pairs:  # The summary shows what separates the styles as the model reads them.
        train = normalise_split(corpus.train, data.language.conventions)
        corpus = dataclasses.replace(corpus, train=train)
    log_corpus_summary(
        corpus, data.train, data.dev.labels, data.language.window, run.directory, directory
    )


def load_tokenized_corpus(run: Run) -> TokenizedCorpus:
    directory, language = get_stage_directory(run.directory, "tokens"), load_language(run.directory)
    train, dev = load_examples(directory, "train"), load_examples(directory, "dev")
    return TokenizedCorpus(run.record.styles, language.tokenizer.vocab_size, train, language, dev)
