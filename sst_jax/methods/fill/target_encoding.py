"""The two encodings of a rewrite as an editor's target sequence."""

import dataclasses
import functools
import math
from typing import ClassVar, Protocol

import numpy as np

from sst_jax.data.tokens import BoolArray, Ids, Ragged, Tokenizer, get_output_token_mask
from sst_jax.methods.fill.scripts import MAX_SCRIPT_LENGTH, apply_scripts, compute_scripts

_END_PENALTY_SCALE = 2.0
_EXTRA_LENGTH = 4
"""The end token, and three tokens more than the source has."""


class TargetEncoding(Protocol):
    other_style_penalty: ClassVar[float]
    """The weight of the logit penalty on the tokens of other styles, under a masking."""

    @property
    def allowed(self) -> BoolArray:
        """The tokens that the editor may write."""

    def encode_targets(self, sources: Ragged, targets: Ragged) -> Ragged:
        """Return the target sequence of each pair, which is empty if it cannot be encoded."""

    def decode_outputs(self, outputs: Ids, sources: Ids) -> Ragged:
        """Invert `encode_targets`. An invalid output gives an empty sentence."""

    def get_max_length(self, length: int) -> int:
        """Return the maximum output length for a source of `length`, including the end token."""

    def get_length_limits(self, lengths: Ids, gap_counts: Ids, masked_counts: Ids) -> Ids:
        """Return the maximum output length of each masked input."""

    def get_end_penalty(self, strength: float) -> float:
        """Return the amount to subtract from the end token's logit."""


def _find_placeholder_tokens(tokenizer: Tokenizer) -> BoolArray:
    """A placeholder such as _num_ has no value if a rewrite inserts it."""
    return np.array([b"_" in piece for piece in tokenizer.pieces])


@dataclasses.dataclass(frozen=True)
class ScriptEncoding:
    """Encodes only the edits, as a script."""

    other_style_penalty: ClassVar[float] = 0.0
    tokenizer: Tokenizer
    max_length: int = MAX_SCRIPT_LENGTH
    end_factor: float = 1.5
    """Multiplies the strength, since a self-trained editor's likely scripts end too early."""

    @classmethod
    def for_pairs(cls, tokenizer: Tokenizer, max_length: int) -> ScriptEncoding:
        """People edit more than a self-trained editor does, and their scripts end in time."""
        return cls(tokenizer, max_length, end_factor=1.0)

    @functools.cached_property
    def allowed(self) -> BoolArray:
        return get_output_token_mask(self.tokenizer) & ~_find_placeholder_tokens(self.tokenizer)

    def encode_targets(self, sources: Ragged, targets: Ragged) -> Ragged:
        scripts = compute_scripts(
            sources.to_padded(), targets.to_padded(), self.tokenizer.starts_word
        )
        return scripts.mask_rows(scripts.lengths < self.max_length)

    def decode_outputs(self, outputs: Ids, sources: Ids) -> Ragged:
        return apply_scripts(outputs, sources, self.tokenizer.starts_word)

    def get_max_length(self, length: int) -> int:
        return self.max_length

    def get_length_limits(self, lengths: Ids, gap_counts: Ids, masked_counts: Ids) -> Ids:
        return np.where(gap_counts, 2 * gap_counts + masked_counts + 3, self.max_length).clip(
            0, self.max_length
        )

    def get_end_penalty(self, strength: float) -> float:
        return _END_PENALTY_SCALE * math.log(self.end_factor * strength)


@dataclasses.dataclass(frozen=True)
class SentenceEncoding:
    """Encodes the whole sentence, as in the pretraining of BART."""

    other_style_penalty: ClassVar[float] = 1.5
    tokenizer: Tokenizer
    max_length: int | None = None
    """The most tokens in an output, however short its source is."""

    @functools.cached_property
    def allowed(self) -> BoolArray:
        return get_output_token_mask(self.tokenizer)

    @functools.cached_property
    def _placeholders(self) -> BoolArray:
        return _find_placeholder_tokens(self.tokenizer)

    def encode_targets(self, sources: Ragged, targets: Ragged) -> Ragged:
        return targets

    def decode_outputs(self, outputs: Ids, sources: Ids) -> Ragged:
        new, old = (self._placeholders[tokens].sum(axis=1) for tokens in (outputs, sources))
        whole_word = self.tokenizer.starts_word[outputs[:, 0]]
        return Ragged.from_padded(outputs).mask_rows((new <= old) & whole_word)

    def get_max_length(self, length: int) -> int:
        return self.max_length or length + _EXTRA_LENGTH

    def get_length_limits(self, lengths: Ids, gap_counts: Ids, masked_counts: Ids) -> Ids:
        if self.max_length:
            return np.full_like(lengths, self.max_length)
        return lengths + _EXTRA_LENGTH

    def get_end_penalty(self, strength: float) -> float:
        return 0.0
