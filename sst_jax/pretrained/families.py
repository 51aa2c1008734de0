"""For each model family, a parser of its config.json and a map of parameter names."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from sst_jax.config import TransformerConfig
from sst_jax.nn.classifier import Params
from sst_jax.pretrained.network import Network

Json = Mapping[str, Any]
TensorReader = Callable[[str], np.ndarray]
"""Returns a checkpoint tensor by its name without the family's prefix."""
ACTIVATIONS: dict[str, Any] = {"relu": "relu", "gelu": "gelu", "gelu_new": "gelu_tanh"}


def read_module_params(
    read_tensor: TensorReader,
    module_name: str,
    checkpoint_name: str,
    prefix: str = "",
    transposed: bool = True,
) -> Params:
    """Read the parameters of one layer norm or dense layer."""
    weight, bias = (
        np.concatenate(
            [read_tensor(f"{prefix}{name}.{kind}") for name in checkpoint_name.split("+")]
        )
        for kind in ("weight", "bias")
    )
    if "norm" in module_name:
        return {"scale": weight, "bias": bias}
    return {"kernel": weight.T if transposed else weight, "bias": bias}


def read_stack_params(
    read_tensor: TensorReader,
    layer_prefix: str,
    layer_names: Mapping[str, str],
    depth: int,
    transposed: bool = True,
) -> Params:
    return {
        f"layers_{i}": {
            module_name: read_module_params(
                read_tensor, module_name, checkpoint_name, layer_prefix.format(i), transposed
            )
            for module_name, checkpoint_name in layer_names.items()
        }
        for i in range(depth)
    }


class Family(NamedTuple):
    build_network: Callable[[Json], Network]
    prefix: str
    """The prefix of the base model's tensor names, in a checkpoint that has a head."""
    special_tokens: tuple[str, ...]
    """The special token before a text, and the one after it, if any."""
    read_embeddings: Callable[[TensorReader], tuple[np.ndarray, np.ndarray]]
    top_level_names: dict[str, str]
    layer_prefix: str
    layer_names: dict[str, str]
    """Maps module names to checkpoint names. Tensors that are fused into one are joined by +."""
    required_options: Json
    """Options of config.json for which only the given value is supported."""
    transposed: bool = True

    def read_params(self, network: Network, read_tensor: TensorReader) -> Params:
        stack = read_stack_params(
            read_tensor, self.layer_prefix, self.layer_names, network.depth, self.transposed
        )
        params = dict(zip(("tokens", "positions"), self.read_embeddings(read_tensor), strict=True))
        for module_name, checkpoint_name in self.top_level_names.items():
            if network.labels or module_name not in ("pool", "head"):
                module_params = read_module_params(
                    read_tensor, module_name, checkpoint_name, "", self.transposed
                )
                (stack if module_name == "final_norm" else params)[module_name] = module_params
        return {**params, "stack": stack}


def _make_transformer_config(
    width: int, heads: int, ffn_width: int, activation: str, norm: Any
) -> TransformerConfig:
    return TransformerConfig(width, heads, ffn_width, norm=norm, activation=ACTIVATIONS[activation])


def _get_labels(config: Json) -> tuple[str, ...]:
    if not any(
        name.endswith("SequenceClassification") for name in config.get("architectures") or ()
    ):
        return ()
    names = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
    return tuple(str(names[str(i)]) for i in range(len(names)))


def _build_gpt2(config: Json) -> Network:
    ffn_width = config.get("n_inner") or 4 * config["n_embd"]
    transformer_config = _make_transformer_config(
        config["n_embd"], config["n_head"], ffn_width, config["activation_function"], "pre"
    )
    return Network(
        transformer_config,
        config["n_layer"],
        config["vocab_size"],
        config["n_positions"],
        config["layer_norm_epsilon"],
    )


def _build_distilbert(config: Json) -> Network:
    transformer_config = _make_transformer_config(
        config["dim"], config["n_heads"], config["hidden_dim"], config["activation"], "post"
    )
    sizes = config["n_layers"], config["vocab_size"], config["max_position_embeddings"]
    return Network(transformer_config, *sizes, 1e-12, _get_labels(config), "relu")


def _build_bert(config: Json, first_position: int = 0) -> Network:
    widths = config["hidden_size"], config["num_attention_heads"], config["intermediate_size"]
    sizes = (
        config["num_hidden_layers"],
        config["vocab_size"],
        config["max_position_embeddings"] - first_position,
    )
    return Network(
        _make_transformer_config(*widths, config["hidden_act"], "post"),
        *sizes,
        config["layer_norm_eps"],
        _get_labels(config),
    )


def _read_bert_embeddings(read_tensor: TensorReader) -> tuple[np.ndarray, np.ndarray]:
    return read_tensor("embeddings.word_embeddings.weight"), read_tensor(
        "embeddings.position_embeddings.weight"
    )


def _read_typed_embeddings(
    read_tensor: TensorReader, first_position: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Every token has type id 0."""
    tokens, positions = _read_bert_embeddings(read_tensor)
    return tokens, positions[first_position:] + read_tensor(
        "embeddings.token_type_embeddings.weight"
    )[0]


FAMILIES = {
    "gpt2": Family(
        _build_gpt2,
        prefix="transformer.",
        special_tokens=("<|endoftext|>",),
        read_embeddings=lambda read_tensor: (read_tensor("wte.weight"), read_tensor("wpe.weight")),
        top_level_names={"final_norm": "ln_f"},
        layer_prefix="h.{}.",
        layer_names={
            "norms_0": "ln_1",
            "self_qkv": "attn.c_attn",
            "self_out": "attn.c_proj",
            "norms_2": "ln_2",
            "expand": "mlp.c_fc",
            "contract": "mlp.c_proj",
        },
        required_options={
            "scale_attn_weights": True,
            "scale_attn_by_inverse_layer_idx": False,
            "tie_word_embeddings": True,
        },
        transposed=False,
    ),
    "distilbert": Family(
        _build_distilbert,
        prefix="distilbert.",
        special_tokens=("[CLS]", "[SEP]"),
        read_embeddings=_read_bert_embeddings,
        top_level_names={
            "embedding_norm": "embeddings.LayerNorm",
            "pool": "pre_classifier",
            "head": "classifier",
        },
        layer_prefix="transformer.layer.{}.",
        layer_names={
            "self_qkv": "attention.q_lin+attention.k_lin+attention.v_lin",
            "self_out": "attention.out_lin",
            "norms_0": "sa_layer_norm",
            "expand": "ffn.lin1",
            "contract": "ffn.lin2",
            "norms_2": "output_layer_norm",
        },
        required_options={},
    ),
    # Its position ids start after the padding id.
    "roberta": Family(
        partial(_build_bert, first_position=2),
        prefix="roberta.",
        special_tokens=("<s>", "</s>"),
        read_embeddings=partial(_read_typed_embeddings, first_position=2),
        top_level_names={
            "embedding_norm": "embeddings.LayerNorm",
            "pool": "classifier.dense",
            "head": "classifier.out_proj",
        },
        layer_prefix="encoder.layer.{}.",
        layer_names={
            "self_qkv": "attention.self.query+attention.self.key+attention.self.value",
            "self_out": "attention.output.dense",
            "norms_0": "attention.output.LayerNorm",
            "expand": "intermediate.dense",
            "contract": "output.dense",
            "norms_2": "output.LayerNorm",
        },
        required_options={
            "position_embedding_type": "absolute",
            "pad_token_id": 1,
            "is_decoder": False,
        },
    ),
}
FAMILIES["bert"] = FAMILIES["roberta"]._replace(
    build_network=_build_bert,
    prefix="bert.",
    special_tokens=("[CLS]", "[SEP]"),
    read_embeddings=_read_typed_embeddings,
    top_level_names={
        "embedding_norm": "embeddings.LayerNorm",
        "pool": "pooler.dense",
        "head": "classifier",
    },
    required_options={"position_embedding_type": "absolute", "is_decoder": False},
)
