"""A tiny BART with random weights, whose pieces spell the synthetic corpus."""

import json

import numpy as np
import safetensors.numpy

from sst_jax.data.sources import load_corpus

WIDTH, POSITIONS = 16, 64
DESCRIPTION = {
    "model_type": "bart",
    "activation_function": "gelu",
    "d_model": WIDTH,
    "max_position_embeddings": POSITIONS,
    **{
        f"{side}_{size}": value
        for side in ("encoder", "decoder")
        for size, value in (("layers", 1), ("attention_heads", 2), ("ffn_dim", WIDTH))
    },
}


def make_pieces():
    """Byte-level BPE that spells each word of the corpus from left to right."""
    words = {f"Ġ{word}" for text in load_corpus("synthetic").train.texts for word in text.split()}
    merged = sorted({word[:n] for word in words for n in range(2, len(word) + 1)})
    signs = map(chr, [*range(33, 127), *range(161, 173), *range(174, 324)])
    pieces = ["<s>", "<pad>", "</s>", "<unk>", *signs, *merged, "<mask>"]
    merges = [[piece[:-1], piece[-1]] for piece in merged]
    return {"vocab": {piece: row for row, piece in enumerate(pieces)}, "merges": merges}


def make_weights(vocab_size):
    shapes = {"shared.weight": (vocab_size, WIDTH)}
    for side, attentions in ("encoder", ["self_attn"]), ("decoder", ["self_attn", "encoder_attn"]):
        shapes[f"{side}.embed_positions.weight"] = POSITIONS + 2, WIDTH
        dense = ["fc1", "fc2", *(f"{a}.{x}_proj" for a in attentions for x in (*"qkv", "out"))]
        norms = [f"{name}_layer_norm" for name in (*attentions, "final")]
        parts = {f"layers.0.{name}": 1 + (name in dense) for name in dense + norms}
        for name, rank in (parts | {"layernorm_embedding": 1}).items():
            shapes |= {f"{side}.{name}.weight": (WIDTH,) * rank, f"{side}.{name}.bias": (WIDTH,)}
    rng = np.random.default_rng(0)
    return {
        name: rng.normal("norm" in name and "weight" in name, 0.3, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def write_bart(directory):
    pieces = make_pieces()
    (directory / "config.json").write_text(json.dumps(DESCRIPTION))
    (directory / "tokenizer.json").write_text(json.dumps({"model": pieces}))
    safetensors.numpy.save_file(make_weights(len(pieces["vocab"])), directory / "model.safetensors")
    return directory
