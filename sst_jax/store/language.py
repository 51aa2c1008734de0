"""A run's tokenizer, the conventions and style marks of its corpus, and its window."""

from pathlib import Path

import msgspec
import numpy as np

from sst_jax.data.bpe import BpeTokenizer
from sst_jax.data.tokens import Tokenizer
from sst_jax.store.arrays import load_array, load_ragged
from sst_jax.store.files import write_atomically
from sst_jax.store.record import find_stage, require_stage
from sst_jax.text.processor import TextProcessor
from sst_jax.text.punctuation import find_style_marks
from sst_jax.text.surface import Conventions

WINDOW, STYLE_MARKS = "window", "style-marks"
_TRAIN_ARRAYS = ("train.values.npy", "train.bounds.npy", "train.labels.npy")
_SAMPLE_SIZE = 20_000
_MODEL, _CONVENTIONS = "bpe.model", "conventions.json"


def save_vocabulary(directory: Path, bpe_model: bytes, conventions: Conventions) -> None:
    write_atomically(directory / _MODEL, bpe_model)
    write_atomically(directory / _CONVENTIONS, msgspec.json.encode(conventions))


def load_vocabulary(directory: Path) -> tuple[Tokenizer, Conventions]:
    conventions = msgspec.json.decode((directory / _CONVENTIONS).read_bytes(), type=Conventions)
    return BpeTokenizer((directory / _MODEL).read_bytes()), conventions


def _measure_style_marks(directory: Path, tokenizer: Tokenizer) -> str:
    tokens, labels = load_ragged(directory, "train"), load_array(directory, "train.labels")
    rows = np.random.default_rng(0).permutation(len(labels))[:_SAMPLE_SIZE]
    return find_style_marks(tokens.take(rows).to_padded(), labels[rows], tokenizer.pieces)


def save_style_marks(directory: Path, tokenizer: Tokenizer) -> None:
    """Measure the style marks on the training tokens in the tokens stage's `directory`."""
    write_atomically(directory / STYLE_MARKS, _measure_style_marks(directory, tokenizer).encode())


def load_style_marks(run: Path, tokenizer: Tokenizer) -> str:
    """Return the saved style marks. A run without that file is measured, if it has its tokens."""
    if stage := find_stage(run, "tokens", only=[STYLE_MARKS]):
        return (stage.directory / STYLE_MARKS).read_bytes().decode()
    stage = find_stage(run, "tokens", only=_TRAIN_ARRAYS)
    return _measure_style_marks(stage.directory, tokenizer) if stage else ""


def load_language(run: Path) -> TextProcessor:
    tokenizer, conventions = load_vocabulary(require_stage(run, "tokenizer").directory)
    window = (require_stage(run, "tokens", [WINDOW]).directory / WINDOW).read_text()
    return TextProcessor(tokenizer, conventions, int(window), load_style_marks(run, tokenizer))
