"""The generator's losses and training step in PyTorch, for a CPU or a GPU."""

import copy
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch_peer import Cnn, Generator, Pair

from sst_jax.configure import override
from sst_jax.data.tokens import END, PAD
from sst_jax.methods.sst.config import SstConfig
from sst_jax.methods.style_loss.config import StyleLossConfig


class Batch(NamedTuple):
    source: Tensor
    target: Tensor
    style: Tensor
    token_indices: Tensor
    """The positions of the flattened `target` that are not padding."""


def convert_batch(source: np.ndarray, target: np.ndarray, style: np.ndarray) -> Batch:
    arrays = source, target, style, np.flatnonzero(target != PAD)
    return Batch(*(torch.tensor(array, dtype=torch.long) for array in arrays))


def compute_reconstruction(model: Generator, batch: Batch) -> tuple[Tensor, list[Pair]]:
    """The loss, with logits only at real positions, and the encoder's projected output."""
    mask = (batch.source != PAD)[:, None, None]
    memory = model.encode(batch.source, mask)
    hidden = model.decode_teacher_forced(batch.style, batch.target, mask, memory)
    hidden = hidden.flatten(0, 1).index_select(0, batch.token_indices)
    logits = functional.linear(hidden, model.tokens).float()
    return functional.cross_entropy(logits, batch.target.flatten()[batch.token_indices]), memory


def compute_noisy_logits(model: Generator, hidden: Tensor, config: StyleLossConfig) -> Tensor:
    logits = functional.linear(hidden, model.tokens).float()
    if config.relaxation == "gumbel":
        logits = logits - (-torch.rand_like(logits).clamp_min(1e-20).log()).log()
    return logits


def sample_soft_tokens(model: Generator, hidden: Tensor, config: StyleLossConfig) -> Pair:
    """Token probabilities, and whether the most probable token is END."""
    logits = compute_noisy_logits(model, hidden, config)
    token_probs = (logits / config.first_temperature).softmax(-1).to(hidden.dtype)
    return token_probs, logits[..., END] >= logits.amax(-1)


def decode_teacher_forced(
    model: Generator, config: StyleLossConfig, style: Tensor, target: Tensor, *context: Any
) -> Pair:
    return sample_soft_tokens(model, model.decode_teacher_forced(style, target, *context), config)


def decode_step(
    model: Generator, config: StyleLossConfig, x: Tensor, position: Tensor, *context: Any
) -> tuple[Tensor, Pair, list[Pair]]:
    """The decoder's next input, this step's sample, and the cache."""
    hidden, cache = model.decode(x, *context)
    sample = sample_soft_tokens(model, hidden[:, -1:], config)
    return sample[0] @ model.tokens * model.scale + position, sample, cache


def sample_step(
    model: Generator, config: StyleLossConfig, x: Tensor, position: Tensor, *context: Any
) -> tuple[Tensor, Tensor, list[Pair]]:
    """Like `decode_step`, but the sample is a token id."""
    hidden, cache = model.decode(x, *context)
    token = compute_noisy_logits(model, hidden[:, -1:], config).argmax(-1)
    return functional.embedding(token, model.tokens) * model.scale + position, token, cache


def compute_style_loss(cnn: Cnn, sample: Pair, target: Tensor, style: Tensor) -> Tensor:
    token_probs, is_end = sample
    mask = (is_end.cumsum(1) == 0) & (target != PAD)
    return functional.cross_entropy(cnn(token_probs @ cnn.table * mask[..., None]).float(), style)


class Trainer:
    """`wrap` is `torch.compile` or the identity.

    In bfloat16 the optimiser updates a float32 copy of the weights. Autocast would convert each
    weight again at every position of a rollout.
    """

    def __init__(self, model: Generator, cnn: Cnn, config: StyleLossConfig, wrap: Any) -> None:
        if config.relaxation == "straight-through":
            raise ValueError("the PyTorch peer has no straight-through relaxation")
        self.master_weights, self.cnn, self.config = list(model.parameters()), cnn, config
        self.mixed_precision = cnn.table.dtype != torch.float32
        self.model = copy.deepcopy(model).to(cnn.table.dtype) if self.mixed_precision else model
        self.optimizer = torch.optim.AdamW(
            self.master_weights, 1e-4, (0.9, 0.98), fused=True, capturable=cnn.table.is_cuda
        )
        if self.mixed_precision:
            for weight in self.master_weights:
                weight.grad = torch.zeros_like(weight)
        self._compute_reconstruction = wrap(compute_reconstruction)
        self._decode_teacher_forced = wrap(decode_teacher_forced)
        self._steps = {step: wrap(step) for step in (decode_step, sample_step)}
        self._encode = wrap(Generator.encode)
        self.is_sampled = bool(config.weight) and config.rollout == "sampled"
        self._samples: Tensor | None = None
        self._compute_style_loss = wrap(compute_style_loss)

    def _decode(self, step: Any, style: Tensor, length: int, *context: Any) -> list[Any]:
        model, x, cache, samples = self.model, self.model.embed_prefix(style), None, []
        for position in model.positions[:length].unbind():
            # The first step has other shapes, and is not worth a compilation of its own.
            run_step = self._steps[step] if cache else step
            x, sample, cache = run_step(model, self.config, x, position, *context, cache)
            samples.append(sample)
        return samples

    @torch.no_grad()
    def sample_rewrites(self, batch: Batch) -> None:
        """Decode the rewrites of `sample_interval` steps at once. The steps read the first's."""
        if self.is_sampled:
            row_count = math.ceil(self.config.share * len(batch.style))
            source = batch.source[:row_count].repeat(self.config.sample_interval, 1)
            style = 1 - batch.style[:row_count].repeat(self.config.sample_interval)
            mask = (source != PAD)[:, None, None]
            memory = self._encode(self.model.eval(), source, mask)
            tokens = self._decode(sample_step, style, batch.target.shape[1], mask, memory)
            self._samples = torch.cat(tokens, 1)[:row_count]
            self.model.train()

    def _roll_out(self, style: Tensor, target: Tensor, mask: Tensor, memory: list[Pair]) -> Pair:
        if self.config.rollout != "free-running":
            inputs = self._samples if self.is_sampled else target
            return self._decode_teacher_forced(self.model, self.config, style, inputs, mask, memory)
        samples = self._decode(decode_step, style, target.shape[1], mask, memory)
        token_probs, is_end = (torch.cat(parts, 1) for parts in zip(*samples, strict=True))
        return token_probs, is_end

    def compute_loss(self, batch: Batch) -> Tensor:
        loss, memory = self._compute_reconstruction(self.model, batch)
        if not self.config.weight:
            return loss
        row_count = math.ceil(self.config.share * len(batch.style))
        memory = [(keys[:row_count], values[:row_count]) for keys, values in memory]
        mask = (batch.source[:row_count] != PAD)[:, None, None]
        target, style = batch.target[:row_count], 1 - batch.style[:row_count]
        sample = self._roll_out(style, target, mask, memory)
        return loss + self.config.weight * self._compute_style_loss(self.cnn, sample, target, style)

    def step(self, batch: Batch) -> None:
        self.model.zero_grad()
        self.compute_loss(batch).backward()
        weights = list(self.model.parameters())
        if self.mixed_precision:
            torch._foreach_copy_([w.grad for w in self.master_weights], [w.grad for w in weights])
        nn.utils.clip_grad_norm_(self.master_weights, 1.0, foreach=True)
        self.optimizer.step()
        if self.mixed_precision:
            with torch.no_grad():
                torch._foreach_copy_(weights, self.master_weights)


def capture_graph(call: Callable[[], None]) -> Callable[[], None]:
    """Record `call` as one CUDA graph, after a warm-up on a side stream."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            call()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph, stream=stream):
        call()
    return graph.replay


def build_trainer(
    config: SstConfig,
    task: str,
    params: Any,
    classifier_params: Any,
    arrays: tuple[np.ndarray, ...],
    on_gpu: bool = False,
    wrap: Any = lambda function: function,
) -> tuple[Trainer, Batch]:
    """The counterpart of a training task of `sst-jax bench`; bfloat16 if `on_gpu`."""
    changes = {"weight": 0.0} if task == "reconstruction" else {"rollout": task}
    with torch.device("cuda" if on_gpu else "cpu"):
        cnn = Cnn(config.classifier, classifier_params, torch.bfloat16 if on_gpu else torch.float32)
        model, style_loss = Generator(config.model, params), override(config.style_loss, changes)
        return Trainer(model, cnn, style_loss, wrap), convert_batch(*arrays)
