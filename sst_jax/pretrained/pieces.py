"""A pretrained model's byte-level BPE, pruned to the pieces that one corpus uses."""

import collections
import itertools
import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from sst_jax.data.bpe import BpeTokenizer, build_bpe_from_pieces

_MAX_SAMPLE_SIZE = 200_000
# Byte-level BPE maps a printable byte to itself, and the others to characters from U+0100 on.
_PRINTABLE_BYTES = [*range(33, 127), *range(161, 173), *range(174, 256)]
_BYTE_BY_CHARACTER = {chr(byte): byte for byte in _PRINTABLE_BYTES} | {
    chr(256 + n): byte for n, byte in enumerate(sorted(set(range(256)) - set(_PRINTABLE_BYTES)))
}


def _decode_piece(piece: str) -> bytes:
    return bytes(_BYTE_BY_CHARACTER[character] for character in piece)


def read_pieces(directory: Path) -> tuple[dict[bytes, int], dict[bytes, list[bytes]]]:
    """Return each piece's id, and the pair that each piece is merged from, in merge order."""
    model = json.loads((directory / "tokenizer.json").read_bytes())["model"]
    merges = (merge.split(" ") if isinstance(merge, str) else merge for merge in model["merges"])
    merge_pairs = {_decode_piece(a + b): [_decode_piece(a), _decode_piece(b)] for a, b in merges}
    return {_decode_piece(piece): row for piece, row in model["vocab"].items()}, merge_pairs


def _decode_valid_pieces(pieces: Iterable[bytes]) -> list[str]:
    """Decode the `pieces` that SentencePiece can hold. Byte fallback covers the others."""
    texts = (p.decode() for p in pieces if p.decode(errors="ignore").encode() == p)
    return [text for text in texts if "\0" not in text and "\u2581" not in text]


def build_pruned_vocabulary(
    merge_pairs: Mapping[bytes, list[bytes]], texts: Sequence[str], size: int
) -> bytes:
    """Return a SentencePiece model of about `size` pieces, the most frequent in `texts`."""
    characters = [bytes([byte]) for byte in range(32, 127)]
    full_tokenizer = BpeTokenizer(
        build_bpe_from_pieces(_decode_valid_pieces([*merge_pairs, *characters]))
    )
    sample = [" ".join(text.split()) for text in texts[:: 1 + len(texts) // _MAX_SAMPLE_SIZE]]
    counts = collections.Counter(itertools.chain.from_iterable(full_tokenizer.encode(sample)))
    kept: set[bytes] = set()
    for token, _count in counts.most_common():
        # BPE can produce a piece only if its merge ancestors are in the vocabulary.
        pending = [full_tokenizer.pieces[token]] if len(kept) + len(characters) + 256 < size else []
        while pending:
            kept.add(piece := pending.pop())
            pending += merge_pairs.get(piece, [])
    return build_bpe_from_pieces(
        _decode_valid_pieces([*filter(kept.__contains__, merge_pairs), *characters])
    )
