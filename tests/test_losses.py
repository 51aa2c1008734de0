from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from test_generator import random_weights

from sst_jax.backend import use_backend
from sst_jax.config import ClassifierConfig, Schedule, TransformerConfig
from sst_jax.data.tokens import END
from sst_jax.methods.sst.losses import SstLoss
from sst_jax.methods.style_loss.config import StyleLossConfig
from sst_jax.methods.style_loss.rollouts import Batch, Models
from sst_jax.nn.classifier import TextCnn
from sst_jax.nn.generator import Generator
from sst_jax.plugins import STYLE_LOSSES, StyleLoss
from sst_jax.training import parallel
from sst_jax.training.flat import FlatParams
from sst_jax.training.pairs import PackedCapacity
from sst_jax.training.runner import StepRunner
from sst_jax.training.state import MAIN, init_train_state
from sst_jax.training.step import compute_gradient
from sst_jax.training.task import StepContext, TrainingTask

VOCAB, STYLES = 12, 3
GENERATOR = Generator(TransformerConfig(8, 2, 8, 1, 1, dropout=0.1), VOCAB, 16, style_count=STYLES)
CNN = TextCnn(ClassifierConfig(width=4, filters=4, windows=(1, 2)), VOCAB, STYLES)
MODELS = Models(GENERATOR, CNN)
BATCH = Batch(
    source=np.array([[4, 5, 0], [6, 7, 8], [9, 0, 0]]),
    target=np.array([[4, 9, 5, END, 0], [6, 7, 8, 10, END], [9, 11, END, 0, 0]]),
    style=np.arange(3),
    example=np.array([10, 20, 30]),
    style_loss_mask=np.ones(3, bool),
    capacity=PackedCapacity(7, 13),
)
KEY = jax.random.PRNGKey(0)


@pytest.fixture(scope="module")
def weights():
    """The generator's parameters and the frozen classifier's."""
    params = random_weights(GENERATOR, BATCH.source, np.eye(3), BATCH.target)["params"]
    return params, random_weights(CNN, BATCH.source)["params"]


def make_task(loss_fn, params):
    dataset, schedule = [(np.arange(3), 0)] * 60, Schedule(steps=60, learning_rate=0.02)
    return TrainingTask(lambda: params, loss_fn, dataset, lambda _: BATCH, schedule)


def compute_loss_gradient(loss_fn, weights, batch):
    def compute(weights, batch):
        params, frozen = weights
        context = StepContext(np.int32(0), KEY, frozen)
        groups = {MAIN: FlatParams.from_tree(params)}
        gradient, metrics, _ = compute_gradient(make_task(loss_fn, params), groups, batch, context)
        return gradient[MAIN].to_tree(), metrics

    mapped = jax.jit(jax.vmap(compute, (None, 0), None, axis_name=parallel.AXIS))
    return mapped(weights, parallel.shard_batch(batch))


def compute_style_gradient(config, weights, batch):
    loss_fn = SstLoss(MODELS, config, step_count=10)

    def compute_style_loss(*arguments):
        return {"loss": loss_fn(*arguments)["style"]._replace(coefficient=1.0)}

    return compute_loss_gradient(
        compute_style_loss, (weights[0], loss_fn.make_frozen(weights[1])), batch
    )


@pytest.mark.parametrize(
    ("relaxation", "rollout"), [("gumbel", "free-running"), ("straight-through", "teacher-forced")]
)
def test_the_style_loss_reaches_the_generator_whatever_the_padding(weights, relaxation, rollout):
    config = StyleLossConfig(share=1.0, relaxation=relaxation, rollout=rollout)
    expected = compute_style_gradient(config, weights, BATCH)
    for part in "encoder", "decoder", "style", "tokens":
        assert all(np.abs(x).max() > 0 for x in jax.tree.leaves(expected[0][part]) if x.ndim > 1)
    # Wider, in another order, and with an empty row.
    padded = jax.tree.map(lambda x: np.pad(x[::-1], [(0, 1), (0, 2)][: x.ndim]), BATCH)
    close = partial(np.testing.assert_allclose, atol=1e-4)
    jax.tree.map(close, expected, compute_style_gradient(config, weights, padded))


def test_fresh_samples_are_the_tokens_of_the_free_running_rollout(weights, monkeypatch):
    def compute_checksum(rollout):
        return jnp.sin(rollout.rewrite + jnp.arange(5)[:, None]).sum(axis=(1, 2))

    def compute_loss(rollout, weights):
        config = StyleLossConfig(1.0, "checksum", 0.6, 2, "straight-through", rollout)
        loss_fn = SstLoss(MODELS, config, 10)
        context = StepContext(3, KEY, loss_fn.make_frozen(weights[1]))
        batch = jax.tree.map(jnp.asarray, BATCH)
        if rollout == "sampled":
            batch = loss_fn.sample_rewrites(weights[0], batch, context)
        return loss_fn(weights[0], batch, context)["style"].total, batch.samples

    monkeypatch.setitem(STYLE_LOSSES.entries, "checksum", StyleLoss("checksum", compute_checksum))
    (expected, _), (actual, samples) = (
        jax.jit(partial(compute_loss, rollout))(weights) for rollout in ("free-running", "sampled")
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-6)
    assert samples.token_ids.shape == (3, 2, 5)
    assert (samples.token_ids[:, 0] != samples.token_ids[:, 1]).any()


def test_deferring_weight_gradients_changes_nothing(weights, monkeypatch):
    config = StyleLossConfig(share=1.0)
    expected = compute_style_gradient(config, weights, BATCH)
    monkeypatch.setattr(Generator, "make_gradient_taps", lambda *_: None)
    close = partial(np.testing.assert_allclose, atol=1e-5)
    jax.tree.map(close, expected, compute_style_gradient(config, weights, BATCH))


@pytest.mark.slow
def test_the_accelerator_code_path_gives_the_same_loss_and_gradient(weights):
    loss_fn = SstLoss(MODELS, StyleLossConfig(share=1.0, weight=1.0), step_count=10)
    weights = weights[0], loss_fn.make_frozen(weights[1])
    expected = compute_loss_gradient(loss_fn, weights, BATCH)
    with use_backend("gpu"):
        actual = compute_loss_gradient(loss_fn, weights, BATCH)
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-5), actual, expected)


@pytest.mark.parametrize("dtype", [jnp.float32, pytest.param(jnp.bfloat16, marks=pytest.mark.slow)])
def test_training_lowers_the_style_loss(weights, dtype):
    config = StyleLossConfig(weight=20.0, share=1.0, relaxation="softmax")
    loss_fn = SstLoss(
        Models(GENERATOR.clone(dtype=dtype), CNN.clone(dtype=dtype)), config, step_count=60
    )
    task, losses = make_task(loss_fn, weights[0]), []
    runner = StepRunner(task, init_train_state(task), loss_fn.make_frozen(weights[1]))
    for last_step in 15, 45, 60:
        runner.run_steps(last_step)
        losses.append(runner.flush_metrics()[0]["style"])
    assert losses[-1] < 0.95 * losses[0]
    params = runner.copy_state_to_host().params
    assert {x.dtype for x in jax.tree.leaves(params)} == {np.dtype("float32")}


def test_remat_saves_fewer_residuals(weights):
    def count_residuals(generator):
        def compute_loss(params):
            loss_fn = SstLoss(Models(generator, CNN), StyleLossConfig(weight=0.0), step_count=1)
            return loss_fn(params, BATCH, StepContext(0, KEY, None))["loss"].total

        saved = jax.eval_shape(lambda params: jax.vjp(compute_loss, params)[1], weights[0])
        return sum(leaf.size for leaf in jax.tree.leaves(saved))

    assert count_residuals(GENERATOR.clone(remat=True)) < 0.7 * count_residuals(GENERATOR)


def test_the_temperature_decays_geometrically():
    config = StyleLossConfig(first_temperature=4.0, last_temperature=1.0)
    loss_fn = SstLoss(MODELS, config, step_count=3)
    contexts = [StepContext(step, KEY, loss_fn.make_frozen(None)) for step in range(3)]
    assert list(map(loss_fn.compute_temperature, contexts)) == pytest.approx([4, 2, 1])
