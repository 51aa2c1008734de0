"""The style loss's named terms: their settings, their errors, and training with all of them."""

import dataclasses
import shutil
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.typing import ArrayLike
from small_runs import CONFIG, list_saved_steps, records, weights
from test_generator import random_weights
from test_losses import BATCH, CNN, GENERATOR, KEY, MODELS, STYLES, VOCAB

import sst_jax
from sst_jax import UserError
from sst_jax.backend import use_backend
from sst_jax.bench.workloads import RepeatedBatch
from sst_jax.cli.flags import get_overrides, parse
from sst_jax.config import Schedule, flatten_identity
from sst_jax.configure import load_config, override, run_config
from sst_jax.losses import compute_ngram_overlap
from sst_jax.methods.sst.losses import SstLoss
from sst_jax.methods.style_loss.config import StyleLossConfig
from sst_jax.methods.style_loss.probe import init_term_params, probe_style_loss
from sst_jax.methods.style_loss.terms import BUILT_IN, compute_weight, resolve_terms
from sst_jax.nn.language_model import LanguageModel
from sst_jax.plugins import STYLE_LOSSES, check_registered
from sst_jax.store.identity import Identity
from sst_jax.training import parallel
from sst_jax.training.flat import FlatParams
from sst_jax.training.loop import DevResult, fit
from sst_jax.training.state import MAIN
from sst_jax.training.step import compute_gradient
from sst_jax.training.task import StepContext, TrainingTask, WeightedLoss

LANGUAGE_MODEL = LanguageModel(GENERATOR.config, VOCAB, 16, style_count=STYLES)
ALL_MODELS = MODELS._replace(language_model=LANGUAGE_MODEL)
ALL_TERMS = {definition.name: {"weight": 0.5} for definition in BUILT_IN[1:]}
ALL_TERMS["adversarial"] |= {"width": 4, "filters": 2}


def compute_entropy(rollout, *, scale: ArrayLike = 1.0, power=1):
    entropy = -(rollout.token_probs * jnp.log(rollout.token_probs + 1e-9)).sum(-1)
    return scale * (entropy**power * rollout.mask).sum(-1) / rollout.mask.sum(-1)


@pytest.fixture(autouse=True)
def register_entropy():
    entries = dict(STYLE_LOSSES.entries)
    sst_jax.register_style_loss("entropy", compute_entropy)
    yield
    STYLE_LOSSES.entries.clear()
    STYLE_LOSSES.entries.update(entries)


def make_random_tree(shapes):
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda x: rng.normal(0, 0.3, x.shape).astype(np.float32), shapes)


def make_inputs(loss_fn):
    """Return random parameters, the terms' own included, and the frozen values."""
    params = random_weights(GENERATOR, BATCH.source, np.eye(3), BATCH.target)["params"]
    for term in loss_fn.terms:
        init_fn = partial(init_term_params, term, loss_fn.models, loss_fn.config)
        params |= {term.params_key: make_random_tree(jax.eval_shape(init_fn, KEY))}
    frozen = (
        random_weights(CNN, BATCH.source),
        random_weights(LANGUAGE_MODEL, BATCH.target, BATCH.style),
    )
    return params, loss_fn.make_frozen(*(variables["params"] for variables in frozen))


def test_no_term_depends_on_how_the_batch_is_split():
    terms = ALL_TERMS | {"entropy": {"weight": 0.1}}
    config = StyleLossConfig(share=0.6, sample_count=2, rollout="sampled", terms=terms)
    loss_fn = SstLoss(ALL_MODELS, config, step_count=10)
    params, frozen = make_inputs(loss_fn)
    batch = jax.tree.map(lambda x: np.concatenate([x] * 3), BATCH)
    capacity = dataclasses.replace(BATCH.capacity, source=18, target=36)
    batch = batch._replace(
        example=np.arange(9), style_loss_mask=np.arange(9) < 6, capacity=capacity
    )

    @jax.jit
    @partial(jax.vmap, out_axes=None, axis_name=parallel.AXIS)
    def compute(shard):
        task = TrainingTask(None, loss_fn, None, None, Schedule())
        context = StepContext(np.int32(0), KEY, jax.tree.map(jnp.asarray, frozen))
        shard = loss_fn.sample_rewrites(params, shard, context)
        groups = {MAIN: FlatParams.from_tree(params)}
        gradient, metrics, _ = compute_gradient(task, groups, shard, context)
        return gradient[MAIN].to_tree(), metrics

    def split_rows(shard_count, rows):
        """Padded to one shape, so that one program runs every split."""
        shards = parallel.split_batch(rows, shard_count)
        padding = (0, 8 - shard_count), (0, 9 - shards.shape[1]), *[(0, 0)] * (rows.ndim - 1)
        return np.pad(shards, padding)

    gradient, metrics = expected = compute(jax.tree.map(partial(split_rows, 1), batch))
    assert set(metrics) == {"loss", "reconstruction", "style", "adversarial_auxiliary", *terms}
    assert all(np.isfinite(value) and value != 0 for value in metrics.values())
    assert gradient["adversarial_term"]["discriminator"]["params"]["taps"].any()
    for shard_count in 4, 8:  # Four devices, and then with two micro-batches each.
        actual = compute(jax.tree.map(partial(split_rows, shard_count), batch))
        jax.tree.map(partial(np.testing.assert_allclose, atol=2e-5), actual, expected)


@pytest.mark.slow
def test_a_loss_trains_only_the_generator_and_an_auxiliary_loss_only_its_own_parameters():
    terms = {name: ALL_TERMS[name] for name in ("adversarial", "policy_gradient")}
    loss_fn = SstLoss(
        ALL_MODELS, StyleLossConfig(0.0, share=1.0, rollout="teacher-forced", terms=terms), 1
    )
    params, frozen = make_inputs(loss_fn)

    @jax.jit
    def compute_gradients(params, frozen):
        def compute_totals(params):
            results = loss_fn(params, BATCH, StepContext(0, KEY, frozen))
            return jnp.array(
                [
                    sum(results[name + suffix].total for name in terms)
                    for suffix in ("", "_auxiliary")
                ]
            )

        return jax.jacrev(compute_totals)(params)

    for key, tree in compute_gradients(params, frozen).items():
        is_trained = [any(x[index].any() for x in jax.tree.leaves(tree)) for index in range(2)]
        assert is_trained == [not key.endswith("_term"), key.endswith("_term")], key


def lower_gradient(config):
    loss_fn = SstLoss(MODELS, config, step_count=10)

    def compute_loss(params, frozen):
        results = loss_fn(params, BATCH, StepContext(0, KEY, frozen)).values()
        return sum(result.coefficient * result.total for result in results)

    return jax.jit(jax.grad(compute_loss)).lower(*make_inputs(loss_fn)).as_text()


def test_configs_that_differ_only_in_numbers_lower_to_the_same_program():
    def make_config(number):
        terms = {"entropy": {"weight": number, "scale": number, "warmup_steps": number}}
        return StyleLossConfig(
            number, rollout="teacher-forced", last_temperature=number, terms=terms
        )

    assert lower_gradient(make_config(2)) == lower_gradient(make_config(3))


def test_the_free_running_loop_stores_no_soft_tokens_that_no_term_reads():
    with use_backend("gpu"):
        text = lower_gradient(StyleLossConfig(share=1.0))
    assert "tensor<3x5x4xf32>" in text  # their embeddings
    assert f"tensor<3x5x{VOCAB}xf32>" not in text


def test_a_weight_follows_its_schedule():
    table = {"weight": 2.0, "start_step": 2, "warmup_steps": 2, "final_scale": 0.0}
    (term,) = resolve_terms(StyleLossConfig(0.0, terms={"cycle": table, "content": {"weight": 0}}))
    np.testing.assert_allclose(
        compute_weight(term.get_numbers(), np.arange(7), 7), [0, 0, 1, 1.5, 1, 0.5, 0]
    )


def test_ngram_counts_are_clipped():
    first = np.array([[5, 5, 5, 0], [5, 6, 7, 8], [0, 0, 0, 0]])
    second = np.array([[5, 6, 0, 0], [5, 6, 7, 8], [5, 0, 0, 0]])
    np.testing.assert_allclose(jax.jit(compute_ngram_overlap)(first, second), [0.1, 1, 0])


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"cycel": {"weight": 1}}, "'cycel', and not one of: .*cycle.*entropy.*--import"),
        ({"cycle": {"wieght": 1}}, "unknown setting 'style_loss.terms.cycle.wieght'.*weight"),
        ({"entropy": {"weight": 0, "scal": 2}}, "entropy.scal'.*scale, power"),
        ({"entropy": {"scale": 2}}, "terms.entropy: .*missing required field weight"),
        ({"cycle": {"weight": -1}}, "bad value for style_loss.terms.cycle.weight"),
        ({"entropy": {"weight": 1, "power": "two"}}, "bad value for .*entropy.power"),
        ({"content": {"weight": 1, "reference": "all"}}, "bad value for .*content.reference"),
        ({"adversarial": {"weight": 1, "width": 0}}, "bad value for .*adversarial.width"),
        ({"cycle": 0.5}, r"set style_loss.terms.cycle.weight"),
        ({"cycle": {}}, r"set style_loss.terms.cycle.weight"),
        ({"loss": {"weight": 1}}, "the training log already uses that name"),
    ],
)
def test_a_bad_name_or_setting_is_refused(terms, message):
    with pytest.raises(UserError, match=message):
        check_registered(override(load_config("tiny"), {"style_loss.terms": terms}))


def test_flags_set_terms_and_no_terms_add_nothing_to_the_identity():
    base = override(load_config("tiny"), {"style_loss.terms.cycle.weight": 0.5})
    flags = (
        "--style-loss.terms.cycle.start-step 3 --seed 2 --style-loss.terms.language-model.weight=.2"
    )
    parsed = parse(type(base), "train", flags.split(), default=base)
    config = override(base, get_overrides(base, parsed, flags.split()))
    expected = {"cycle": {"weight": 0.5, "start_step": 3}, "language_model": {"weight": 0.2}}
    assert (config.style_loss.terms, config.seed) == (expected, 2)
    assert len({config, base, override(config, {})}) == 2
    assert "style_loss.terms.cycle.weight" in flatten_identity(config)
    assert not any(
        "terms" in key or "language" in key.split(".")[0]
        for key in flatten_identity(load_config("tiny"))
    )


def identify_term(loss, name="own", **settings):
    if loss:
        sst_jax.register_style_loss(name, loss)
    config = StyleLossConfig(terms={name: {"weight": 1.0}}, **settings)
    return Identity(external=probe_style_loss(ALL_MODELS._replace(language_model=None), config))


def test_a_faulty_term_is_named_before_training():
    with pytest.raises(UserError, match=r"terms.own: .*returns shape \(32, 16\) for 32 sentences"):
        identify_term(lambda rollout: rollout.log_probs)
    with pytest.raises(UserError, match="uses_language_model=True"):
        identify_term(lambda rollout: rollout.language_model)


def test_a_policy_gradient_on_greedy_tokens_is_refused_before_the_run_starts(tmp_path):
    settings = {"style_loss": {"relaxation": "softmax", "terms.policy_gradient.weight": 0.1}}
    with pytest.raises(UserError, match="needs random samples"):
        sst_jax.train("tiny", tmp_path / "run", settings)
    assert not (tmp_path / "run").exists()


def test_a_term_is_identified_by_its_code():
    def make_module(activation):
        class Projection(nn.Module):
            @nn.compact
            def __call__(self, rollout):
                return activation(nn.Dense(2)(rollout.token_probs)).sum(axis=(1, 2))

        return Projection

    built_in, entropy = identify_term(None, "content"), identify_term(compute_entropy, "content")
    assert built_in.find_differences(entropy) and entropy.find_differences(built_in)
    assert not entropy.find_differences(identify_term(jax.jit(compute_entropy), "content"))
    assert identify_term(make_module(nn.relu)).find_differences(identify_term(make_module(nn.tanh)))


@pytest.mark.parametrize(("quantity", "offset"), [("value", -1.0), ("gradient", 0.0)])
def test_the_term_that_is_not_finite_is_named(quantity, offset, tmp_path):
    def compute_terms(params, batch, context):
        radicand = (
            params["x"]
            - jax.lax.stop_gradient(params["x"])
            + jnp.where(context.step == 5, offset, 1)
        )
        values = {"square": params["x"] ** 2, "root": jnp.sqrt(radicand)}
        return {name: WeightedLoss.from_values(value, batch) for name, value in values.items()}

    dataset, schedule = RepeatedBatch(np.arange(2)), Schedule(steps=8, checkpoint_every=4)
    task = TrainingTask(
        lambda: {"x": np.ones(2, np.float32)},
        compute_terms,
        dataset,
        lambda _: np.ones(2),
        schedule,
    )
    with pytest.raises(
        UserError, match=f"nan.; the {quantity} of the term 'root' is not finite at step 6; earlier"
    ):
        fit(task, lambda _: DevResult({"score": 0.0}), tmp_path, tmp_path / "toy")


@pytest.mark.slow
def test_a_run_with_every_term_resumes_exactly(unbroken, tmp_path):
    settings = {
        "style_loss": {"rollout": "sampled", "sample_interval": 2, "terms": ALL_TERMS},
        "language_model.model": {"width": 8, "feed_forward": 8, "decoder_layers": 1},
        "language_model.train.steps": 2,
    }
    run, resumed = tmp_path / "run", tmp_path / "resumed"
    sst_jax.train(CONFIG, run, settings, reuse=[unbroken])
    assert run_config(run).style_loss.terms == ALL_TERMS
    assert set(weights(run)) == set(weights(unbroken))
    assert all(
        ("generator", 9) in records(run, name) for name in [*ALL_TERMS, "policy_gradient_auxiliary"]
    )

    shutil.copytree(run, resumed)
    shutil.rmtree(resumed / "stages/generator/checkpoints/9")
    (resumed / "stages/generator/weights.safetensors").unlink()
    assert list_saved_steps(resumed, "generator")[-1] == 6
    sst_jax.train(CONFIG, resumed, settings)
    for name in "loss", "adversarial_auxiliary", "policy_gradient_auxiliary":
        assert records(resumed, name) == records(run, name)
