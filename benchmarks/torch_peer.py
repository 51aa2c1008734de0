"""The same classifier, generator and deletion rule in batched PyTorch."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from sst_jax.config import ClassifierConfig, TransformerConfig
from sst_jax.data.tokens import PAD, SPECIALS, START

Pair = tuple[Tensor, Tensor]


class Cnn(nn.Module):
    """Frozen, with the weights of a trained `TextCnn`."""

    def __init__(
        self, config: ClassifierConfig, params: Any, dtype: torch.dtype = torch.float32
    ) -> None:
        super().__init__()
        convert = partial(torch.tensor, dtype=dtype)
        self.table, self.bias = convert(params["tokens"]), convert(params["bias"])
        self.table[:SPECIALS] = 0
        self.head = convert(params["head"]["kernel"].T), convert(params["head"]["bias"])
        taps = convert(params["taps"]).split(list(config.windows))
        self.filters = [tap.permute(2, 1, 0).contiguous() for tap in taps]

    def forward(self, embedded: Tensor) -> Tensor:
        x = embedded.transpose(1, 2).contiguous()
        peaks = [functional.conv1d(x, w, padding=w.shape[2] - 1).amax(2) for w in self.filters]
        return functional.linear((torch.cat(peaks, 1).relu() + self.bias).relu(), *self.head)


@torch.inference_mode()
def delete(
    classify: Callable[[Tensor], Tensor],
    words: Tensor,
    tokens: Tensor,
    style: Tensor,
    alpha: float,
    beta: float,
) -> Tensor:
    """Return the mask of kept tokens, for two styles. Finished rows are not scored."""
    keep, counts = tokens != PAD, words.amax(1)
    rows, removed = torch.arange(len(tokens)), 0
    while len(rows := rows[counts[rows] - removed - 1 >= (beta * counts[rows] - 1e-4).clamp(1)]):
        numbers = words[rows] * keep[rows]
        first = numbers > functional.pad(words[rows, :-1], (1, 0))
        row, position = first.nonzero(as_tuple=True)
        is_kept = (numbers[row] > 0) & (numbers[row] != numbers[row, position, None])
        order = (
            (~is_kept).to(torch.uint8).argsort(dim=1, stable=True)[:, : int(is_kept.sum(1).max())]
        )
        logits = classify((tokens[rows][row] * is_kept).gather(1, order))
        log_odds = torch.full(numbers.shape, math.inf)
        log_odds[row, position] = (logits[:, 1] - logits[:, 0]) * (2 * style[rows][row] - 1)
        lowest, best = log_odds.min(1)
        keep[rows] &= numbers != numbers.gather(1, best[:, None])
        rows, removed = rows[lowest >= math.log(alpha / (1 - alpha))], removed + 1
    return keep


def _convert_dense(params: Any) -> nn.Linear:
    linear = nn.Linear(*params["kernel"].shape)
    linear.load_state_dict(
        {"weight": torch.tensor(params["kernel"].T), "bias": torch.tensor(params["bias"])}
    )
    return linear


def _convert_norm(params: Any) -> nn.LayerNorm:
    norm = nn.LayerNorm(len(params["scale"]))
    norm.load_state_dict(
        {"weight": torch.tensor(params["scale"]), "bias": torch.tensor(params["bias"])}
    )
    return norm


class Layer(nn.Module):
    def __init__(self, config: TransformerConfig, params: Any) -> None:
        super().__init__()
        self.heads, self.dropout = config.heads, nn.Dropout(config.dropout)
        self.self_norm, self.mlp_norm = (_convert_norm(params[f"norms_{i}"]) for i in (0, 2))
        self.qkv, self.out = _convert_dense(params["self_qkv"]), _convert_dense(params["self_out"])
        if "cross_q" in params:
            self.cross_norm = _convert_norm(params["norms_1"])
            self.q, self.kv, self.cross_out = (
                _convert_dense(params[name]) for name in ("cross_q", "cross_kv", "cross_out")
            )
        self.mlp = nn.Sequential(
            _convert_dense(params["expand"]), nn.ReLU(True), _convert_dense(params["contract"])
        )

    def split(self, x: Tensor, parts: int) -> tuple[Tensor, ...]:
        return x.unflatten(2, (parts, self.heads, -1)).permute(2, 0, 3, 1, 4).unbind()

    def forward(
        self, x: Tensor, mask: Tensor, memory: Pair | None = None, past: Pair | None = None
    ) -> tuple[Tensor, Pair]:
        attend = functional.scaled_dot_product_attention
        q, k, v = self.split(self.qkv(self.self_norm(x)), 3)
        if past is not None:
            k, v = torch.cat([past[0], k], 2), torch.cat([past[1], v], 2)
        attended = (
            attend(q, k, v, mask) if memory is None else attend(q, k, v, is_causal=past is None)
        )
        x = x + self.dropout(self.out(attended.transpose(1, 2).flatten(2)))
        if memory is not None:
            (q,) = self.split(self.q(self.cross_norm(x)), 1)
            attended = attend(q, *memory, mask).transpose(1, 2).flatten(2)
            x = x + self.dropout(self.cross_out(attended))
        return x + self.dropout(self.mlp(self.mlp_norm(x))), (k, v)


class Generator(nn.Module):
    """Initialised with the weights of an `sst_jax.nn.generator.Generator`."""

    def __init__(self, config: TransformerConfig, params: Any) -> None:
        super().__init__()
        self.scale = config.width**0.5
        self.tokens, self.style, self.positions = (
            nn.Parameter(torch.tensor(params[name])) for name in ("tokens", "style", "positions")
        )
        self.encoder, self.decoder = (
            nn.ModuleList(Layer(config, params[side][f"layers_{i}"]) for i in range(depth))
            for side, depth in (
                ("encoder", config.encoder_layers),
                ("decoder", config.decoder_layers),
            )
        )
        self.encoder_norm, self.decoder_norm = (
            _convert_norm(params[side]["final_norm"]) for side in ("encoder", "decoder")
        )

    def embed(self, tokens: Tensor) -> Tensor:
        vectors = functional.embedding(tokens, self.tokens)
        return vectors * self.scale + self.positions[: tokens.shape[1]]

    def embed_prefix(self, style: Tensor) -> Tensor:
        start = self.tokens[START].expand(len(style), -1)
        return torch.stack([functional.embedding(style, self.style), start], 1) * self.scale

    def encode(self, source: Tensor, mask: Tensor) -> list[Pair]:
        x = self.embed(source)
        for layer in self.encoder:
            x, _ = layer(x, mask)
        x = self.encoder_norm(x)
        return [layer.split(layer.kv(x), 2) for layer in self.decoder]

    def decode(
        self, x: Tensor, mask: Tensor, memory: list[Pair], cache: list[Pair] | None = None
    ) -> tuple[Tensor, list[Pair]]:
        new_cache = []
        for i, layer in enumerate(self.decoder):
            x, pair = layer(x, mask, memory[i], cache and cache[i])
            new_cache.append(pair)
        return self.decoder_norm(x), new_cache

    def decode_teacher_forced(
        self, style: Tensor, target: Tensor, mask: Tensor, memory: list[Pair]
    ) -> Tensor:
        x = torch.cat([self.embed_prefix(style), self.embed(target[:, :-1])], 1)
        return self.decode(x, mask, memory)[0][:, 1:]
