"""A run's vocabulary: the language model's tokens that the corpus uses.

The classifier and the style loss read it. The supervised loss and rewriting use all tokens.
"""

import re
from collections.abc import Sequence

import numpy as np

from sst_jax.data.tokens import END, Ids, Tokenizer
from sst_jax.errors import UserError
from sst_jax.pretrained.hub import get_revision
from sst_jax.pretrained.llama import PretrainedLlama, load_llama
from sst_jax.pretrained.pieces import build_pruned_vocabulary, read_pieces
from sst_jax.store.identity import External
from sst_jax.text.surface import Conventions
from sst_jax.training.tokenizer import TokenizerTrainer

_CLITIC = re.compile(rb"'[a-z]+")


def _read_merge_pairs(model: PretrainedLlama, name: str) -> dict[bytes, list[bytes]]:
    try:
        return read_pieces(model.directory)[1]
    except KeyError:
        raise UserError(
            f"cannot train an adapter for {name}: its tokenizer is not byte-level BPE; choose a "
            "model such as SmolLM2"
        ) from None


class LlmTokenizerTrainer(TokenizerTrainer):
    def check_config(self) -> None:
        name = self.config.pretrained
        _read_merge_pairs(load_llama(name, has_weights=False), name)

    def get_external(self) -> External:
        return get_revision(self.config.pretrained)

    def train_model(self, texts: Sequence[str], conventions: Conventions) -> bytes:
        model = load_llama(name := self.config.pretrained, has_weights=False)
        # The model splits a tokenized " 's" after the apostrophe, and SentencePiece would not.
        words = list({word for text in texts if "'" in text for word in text.split()})
        used = {model.tokenizer.pieces[i] for ids in model.tokenizer.encode(words) for i in ids}
        merge_pairs = {
            piece: pair
            for piece, pair in _read_merge_pairs(model, name).items()
            if piece in used or not _CLITIC.fullmatch(piece)
        }
        return build_pruned_vocabulary(merge_pairs, texts, self.config.tokenizer.vocab_size)


def map_token_ids(model: PretrainedLlama, tokenizer: Tokenizer, stop_id: int) -> Ids:
    """Return the id in `model` of each token of `tokenizer`, or -1 if it cannot be written."""
    piece_ids, _ = read_pieces(model.directory)
    token_ids = np.array([piece_ids.get(piece, -1) for piece in tokenizer.pieces], np.int32)
    # Such a byte is a control character, or has a piece of its own with the same id in `model`.
    token_ids[tokenizer.is_byte_fallback & [piece.isascii() for piece in tokenizer.pieces]] = -1
    token_ids[END] = stop_id
    return token_ids
