"""A SentencePiece BPE tokenizer that gives any text back unchanged."""

import codecs
import importlib
import io
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import sentencepiece

from sst_jax.data.tokens import END, PAD, SPECIALS, START, UNKNOWN, UNSPACED

_SPACE_MARK = "\u2581"
# SentencePiece reserves this character, and skips each training line that has it.
_UNKNOWN_MARK = "\u2585"
_MAX_TRAINING_SENTENCES = 1_000_000
_MIN_MERGES = 512
# SentencePiece skips lines of more than 4,192 bytes.
_MAX_TRAINING_CHARACTERS = 1000
_WORD_START = re.compile(rf"[\s{UNSPACED}\u3000-\u303f\uff00-\uffef]|[.,;:!?)\"]+$")
# Characters from U+2000 on: symbols, emoji and Han.
_SYMBOL_LEAD_BYTE = b"\xe2"


def _sample_texts(texts: Sequence[str]) -> Sequence[str]:
    return texts[:: 1 + len(texts) // _MAX_TRAINING_SENTENCES]


def train_bpe(texts: Sequence[str], vocab_size: int, tokenised: bool) -> bytes:
    """A serialised model. Where the corpus is `tokenised`, spaces alone separate its words."""
    sample = _sample_texts(texts)

    def iter_sentences() -> Iterator[str]:
        return (
            " ".join(text.replace(_UNKNOWN_MARK, " ").split())[:_MAX_TRAINING_CHARACTERS]
            for text in sample
        )

    alphabet = len(set(itertools.chain.from_iterable(iter_sentences())))
    min_vocab_size = SPECIALS + 256 + alphabet + 1
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=(" " + text for text in iter_sentences()),
        model_writer=model,
        model_type="bpe",
        vocab_size=vocab_size if vocab_size > min_vocab_size else min_vocab_size + _MIN_MERGES,
        hard_vocab_limit=False,
        character_coverage=1.0,
        byte_fallback=True,
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        add_dummy_prefix=False,
        split_by_unicode_script=not tokenised,
        pad_id=PAD,
        unk_id=UNKNOWN,
        bos_id=START,
        eos_id=END,
        minloglevel=2,
    )
    return model.getvalue()


def _parse_model(model: bytes) -> Any:
    proto = importlib.import_module("sentencepiece.sentencepiece_model_pb2")  # slow to import
    return proto.ModelProto.FromString(model)


def remove_rare_pieces(model: bytes, texts: Sequence[str], min_sentences: int) -> bytes:
    """Return `model` without the merged pieces found in under `min_sentences` distinct `texts`.

    On a small corpus BPE merges every word, so its pieces would spell out names and passwords.
    A remaining piece stays reachable, since its substrings occur at least as often.
    """
    sentences = dict.fromkeys(" ".join(text.split()) for text in _sample_texts(texts))
    corpus = "".join(f" {sentence}\n" for sentence in sentences)

    def is_rare(piece: str) -> bool:
        position = 0
        for _ in range(min_sentences):
            if (position := corpus.find(piece, position)) < 0:
                return True
            position = corpus.index("\n", position)
        return False

    parsed = _parse_model(model)
    for index in reversed(range(SPECIALS + 256, len(parsed.pieces))):
        piece = parsed.pieces[index].piece.replace(_SPACE_MARK, " ")
        if min_sentences > 1 and len(piece) > 1 and is_rare(piece):
            del parsed.pieces[index]
    return parsed.SerializeToString()


def build_bpe_from_pieces(pieces: Sequence[str]) -> bytes:
    """A serialised model with given pieces, of which the earlier are merged first."""
    model = _parse_model(train_bpe(["a"], 0, tokenised=True))
    del model.pieces[SPECIALS + 256 :]
    for rank, piece in enumerate(pieces):
        model.pieces.add(piece=piece.replace(" ", _SPACE_MARK), score=-rank)
    return model.SerializeToString()


class BpeTokenizer:
    """A `Tokenizer`. Every text gains a leading space, so its first word is like any other."""

    def __init__(self, model: bytes) -> None:
        self._model = sentencepiece.SentencePieceProcessor(model_proto=model)
        self.vocab_size: int = self._model.vocab_size()
        ids = list(range(self.vocab_size))
        self.is_byte_fallback = np.array(self._model.is_byte(ids))
        self.pieces = [
            bytes([int(piece[1:-1], 16)]) if is_byte else piece.replace(_SPACE_MARK, " ").encode()
            for piece, is_byte in zip(
                self._model.id_to_piece(ids), self.is_byte_fallback, strict=True
            )
        ]
        self.pieces[:SPECIALS] = [b""] * SPECIALS
        self.starts_word = np.array(
            [bool(_WORD_START.match(piece.decode(errors="ignore"))) for piece in self.pieces]
        )
        self.starts_word |= self.is_byte_fallback & [
            piece >= _SYMBOL_LEAD_BYTE for piece in self.pieces
        ]
        self.starts_character = np.array([not b"\x80" <= piece < b"\xc0" for piece in self.pieces])
        self._space_mark_ids = [
            self._model.piece_to_id(f"<0x{byte:02X}>") for byte in _SPACE_MARK.encode()
        ]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        spaced = [text and " " + text for text in texts]
        return [
            self._encode_space_marks(text) if _SPACE_MARK in text else ids
            for text, ids in zip(spaced, self._model.encode(spaced), strict=True)
        ]

    def _encode_space_marks(self, text: str) -> list[int]:
        """SentencePiece would read its own sign for a space as a space, so use its bytes."""
        first, *rest = self._model.encode(text.split(_SPACE_MARK))
        return list(itertools.chain(first, *(self._space_mark_ids + ids for ids in rest)))

    def decode_fragment(self, ids: Sequence[int]) -> str:
        return b"".join(map(self.pieces.__getitem__, ids)).decode(errors="ignore")

    def decode(self, sentences: Sequence[Sequence[int]]) -> list[str]:
        return [self.decode_fragment(ids).removeprefix(" ") for ids in sentences]

    def compute_offsets(self, ids: Sequence[int]) -> list[int]:
        decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")
        sizes = (len(decoder.decode(self.pieces[token])) for token in ids)
        return [max(start, 0) for start in itertools.accumulate(sizes, initial=-1)][:-1]
