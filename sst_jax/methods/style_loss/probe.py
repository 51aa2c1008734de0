"""The fixed rollout on which the style loss's terms are checked, initialized and identified."""

import zlib
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from msgspec.structs import replace

from sst_jax.data.tokens import END, PAD, SPECIALS
from sst_jax.losses import Rollout
from sst_jax.methods.style_loss.config import StyleLossConfig
from sst_jax.methods.style_loss.rollouts import Models
from sst_jax.methods.style_loss.terms import BUILT_IN, Term, resolve_terms
from sst_jax.nn.classifier import Params
from sst_jax.nn.rng import PerExampleRng
from sst_jax.plugins import STYLE_LOSSES
from sst_jax.store.identity import External
from sst_jax.training import probes

_BUILT_IN_VERSION = "built-in 1"
"""Increment it when a built-in term gives another result for the same settings."""
_RANK = 8


def _sample_uniform(name: str, shape: tuple[int, ...]) -> jax.Array:
    """Computed in the program, so that XLA eliminates the large arrays that a term ignores."""
    return PerExampleRng(jnp.array([zlib.crc32(name.encode())], jnp.uint32)).uniform(*shape)[0]


def _make_params(shapes: Params, scale: Any) -> Params:
    def make_parameter(path: tuple[Any, ...], leaf: Any) -> jax.Array:
        uniform = _sample_uniform("/".join(key.key for key in path), leaf.shape)
        return scale * (2 * uniform - 1) * np.prod(leaf.shape[:-1]) ** -0.5

    return jax.tree.map_with_path(make_parameter, shapes)


def _bind_models(models: Models, scale: Any) -> Models:
    """Bind one-layer, float32 versions of `models` to fixed parameters, multiplied by `scale`."""

    def shrink(module: Any) -> Any:
        config = replace(module.config, encoder_layers=1, decoder_layers=1)
        max_length = max(module.max_length, probes.LENGTH + 1)
        return module.clone(config=config, max_length=max_length, dtype=jnp.float32, remat=False)

    generator, classifier, language_model = models
    models = Models(
        shrink(generator),
        classifier.clone(dtype=jnp.float32),
        language_model and shrink(language_model),
    )
    tokens, style = jnp.ones((1, 1), int), jnp.ones((1, generator.style_count))
    inputs = (tokens, style, tokens), (tokens,), (tokens, tokens[0])
    shapes = (
        module and jax.eval_shape(module.init, jax.random.key(0), *arguments)["params"]
        for module, arguments in zip(models, inputs, strict=True)
    )
    return models.bind(*(_make_params(tree, scale) for tree in shapes))


def _make_inputs(models: Models) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the float inputs of `_make_rollout`. The first three keep their earlier probes."""
    # Logits of many magnitudes, so that a change of margin or clipping shows.
    scales = np.geomspace(0.25, 16, probes.BATCH_SIZE, dtype=np.float32)[:, None]
    shape = probes.BATCH_SIZE, models.generator.style_count
    fields = {"logits": probes.make_probe_array("logits", *shape) * scales}
    for name in "rewrite", "original":
        fields[name] = probes.make_probe_embeddings(name, models.classifier.config.width)
    return fields, {"hidden": probes.make_probe_embeddings("hidden", _RANK), "scale": np.float32(1)}


def _make_rollout(
    models: Models, config: StyleLossConfig, fields: dict[str, Any], factors: dict[str, Any]
) -> Rollout:
    vocab_size, style_count = models.generator.vocab_size, models.generator.style_count
    rows, positions = jnp.arange(probes.BATCH_SIZE)[:, None], jnp.arange(probes.LENGTH)
    uniform = _sample_uniform("tokens", (3, probes.BATCH_SIZE, probes.LENGTH))
    words = SPECIALS + (uniform * (vocab_size - SPECIALS)).astype(int)
    mask, is_end = positions <= rows % probes.LENGTH, positions == rows % probes.LENGTH
    source_tokens = jnp.where(is_end, END, words[0]) * mask
    is_kept = uniform[2] < 0.7
    token_ids = jnp.where(is_end, END, jnp.where(is_kept, words[0], words[1]))
    noise = factors["hidden"] @ (_sample_uniform("table", (_RANK, vocab_size)) - 0.5)
    logits = noise + np.log(vocab_size) * jax.nn.one_hot(token_ids, vocab_size)
    log_probs = jnp.take_along_axis(jax.nn.log_softmax(logits), token_ids[..., None], -1)[..., 0]
    generator, classifier, language_model = _bind_models(models, factors["scale"])
    return Rollout(
        source=rows[:, 0] % style_count,
        target=(rows[:, 0] + 1) % style_count,
        source_tokens=source_tokens,
        kept_tokens=jnp.where(positions < rows % probes.LENGTH - 1, source_tokens, PAD),
        token_probs=jax.nn.softmax(logits),
        token_ids=token_ids,
        mask=mask,
        **fields,
        generator=generator,
        classifier=classifier,
        rng=PerExampleRng(rows[:, 0].astype(jnp.uint32)),
        relaxation=config.relaxation,
        sample_count=min(config.sample_count, 2),
        _compute_log_probs=lambda: log_probs,
        _sample_log_probs=jax.lax.stop_gradient(log_probs) + (uniform[1] - 0.5) / 4,
        _language_model=language_model,
    )


def init_term_params(term: Term, models: Models, config: StyleLossConfig, key: jax.Array) -> Params:
    """Return the initial values of the term's own parameters, or {} if it has none."""
    if not term.is_module:
        return {}
    return term.init_params(key, _make_rollout(models, config, *_make_inputs(models)))


def _compute_losses(term: Term, models: Models, config: StyleLossConfig, *inputs: Any) -> jax.Array:
    shapes = jax.eval_shape(partial(init_term_params, term, models, config), jax.random.key(0))
    params, rollout = (
        _make_params(shapes, inputs[1]["scale"]),
        _make_rollout(models, config, *inputs),
    )
    return jnp.concatenate(term.compute_losses(params, rollout, term.get_numbers()))


def probe_style_loss(models: Models, config: StyleLossConfig) -> External:
    """Return the identity of each term's code. Raise `UserError` if a term cannot be traced."""
    external: External = {}
    for term in resolve_terms(config):
        compute_losses = partial(_compute_losses, term, models, config)
        if term.definition not in BUILT_IN:
            external[term.setting] = probes.compute_probe(compute_losses, *_make_inputs(models))
        elif term.definition.name != STYLE_LOSSES.built_in:
            jax.eval_shape(compute_losses, *_make_inputs(models))
            external[term.setting] = _BUILT_IN_VERSION
    return external
