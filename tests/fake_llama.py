"""A tiny Llama with random weights, whose pieces spell the synthetic corpus."""

import json

import numpy as np
import tokenizers
from fake_bart import make_pieces
from safetensors.numpy import save_file

from sst_jax.data.synthetic import generate_corpus

PIECES = make_pieces()
SPECIAL_ID = len(PIECES["vocab"])
CONFIG = {
    "model_type": "llama",
    "hidden_size": 32,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "intermediate_size": 24,
    "num_hidden_layers": 1,
    "vocab_size": SPECIAL_ID + 4,
    "rms_norm_eps": 1e-5,
    "max_position_embeddings": 2048,
}


def make_weights():
    rng, table = np.random.default_rng(0), (CONFIG["vocab_size"], 32)
    layer_shapes = {
        **{f"self_attn.{x}_proj": (32 if x in "qo" else 16, 32) for x in "qkvo"},
        **{"mlp.gate_proj": (24, 32), "mlp.up_proj": (24, 32), "mlp.down_proj": (32, 24)},
        **{"input_layernorm": (32,), "post_attention_layernorm": (32,)},
    }
    shapes = {"model.embed_tokens": table, "lm_head": table, "model.norm": (32,)}
    shapes |= {f"model.layers.0.{name}": shape for name, shape in layer_shapes.items()}
    return {
        f"{name}.weight": rng.normal("norm" in name, 0.3, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def write_llama(directory):
    save_file(make_weights(), directory / "model.safetensors")
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
    description = {
        "version": "1.0",
        "model": {"type": "BPE", **PIECES},
        "pre_tokenizer": byte_level,
        "decoder": byte_level,
    }
    tokenizer = tokenizers.Tokenizer.from_str(json.dumps(description))
    tokenizer.add_special_tokens(["<|end|>"])
    tokenizer.save(directory / "tokenizer.json")
    template = {"chat_template": "{{ messages[0].content }}<|end|>"}
    (directory / "tokenizer_config.json").write_text(json.dumps(template))
    (directory / "config.json").write_text(json.dumps(CONFIG))
    return directory


def write_pairs(path):
    """Write the synthetic corpus's references as a table, and return the settings that read it."""
    negative = generate_corpus()["negative"]
    rows = zip(negative.test, negative.references, strict=True)
    path.write_text("negative\tpositive\n" + "".join(f"{a}\t{b}\n" for a, (b,) in rows))
    return {"data": path, "table.columns": ["negative=negative", "positive=positive"]}
