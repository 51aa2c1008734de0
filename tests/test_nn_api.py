"""The public functions of sst_jax.nn, on plain arrays and keys."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from test_generator import random_weights

from sst_jax import nn

KEY = jax.random.key(0)
TOKENS = np.array([[4, 5, 6, 7, 0], [8, 9, 10, 0, 0]])
STYLE = np.array([0, 1])
CNN = nn.TextCnn(nn.ClassifierConfig(width=4, filters=4, windows=(1, 2)), 12, style_count=2)
GENERATOR = nn.Generator(nn.TransformerConfig(8, 2, 8, 1, 1, 0.5), 12, 8, style_count=2)
CNN_VARIABLES = random_weights(CNN, TOKENS)
GENERATOR_VARIABLES = random_weights(GENERATOR, TOKENS, np.eye(2), TOKENS)


def test_gumbel_softmax_samples_follow_the_distribution():
    probs = np.array([0.1, 0.2, 0.3, 0.4], np.float32)
    sample = partial(nn.sample_gumbel_softmax, KEY, np.log(np.tile(probs, (5000, 1))))
    np.testing.assert_allclose(sample(1.0, relaxation="softmax")[0], probs, atol=1e-6)
    soft, hard = sample(0.5), sample(0.5, relaxation="straight-through")
    np.testing.assert_allclose(soft.sum(axis=-1), 1, atol=1e-5)
    assert (hard == jax.nn.one_hot(soft.argmax(axis=1), 4)).all()
    np.testing.assert_allclose(hard.mean(axis=0), probs, atol=0.02)


def test_straight_through_has_the_soft_gradient_under_jit_and_vmap():
    def compute_gradients(relaxation):
        def embed(logits, key):
            token_probs = nn.sample_gumbel_softmax(key, logits, 0.7, relaxation=relaxation)
            return nn.embed_soft_tokens(token_probs, jnp.arange(8.0).reshape(4, 2)).sum()

        return jax.jit(jax.vmap(jax.grad(embed), (None, 0)))(jnp.zeros(4), jax.random.split(KEY, 3))

    soft = compute_gradients("gumbel")
    assert len({tuple(row) for row in soft.tolist()}) == 3
    np.testing.assert_allclose(compute_gradients("straight-through"), soft, atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.sample_gumbel_softmax(KEY, jnp.zeros(3), relaxation="gumble"), "'gumble'"),
        (lambda: nn.sample_gumbel_softmax(KEY, jnp.zeros(3), 0), "temperature is 0"),
        (lambda: nn.embed_soft_tokens(jnp.zeros(3), jnp.zeros((2, 3))), r"shape \(3,\)"),
        (lambda: nn.delete(CNN, TOKENS, None, STYLE), "classifier.bind"),
        (lambda: nn.delete(CNN.bind(CNN_VARIABLES), TOKENS[0], None, STYLE), "tokens has shape"),
        (lambda: nn.delete(CNN.bind(CNN_VARIABLES), TOKENS, None, STYLE, 70), "alpha is 70"),
    ],
)
def test_invalid_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_importance_scores_equal_the_drop_in_probability():
    classify = jax.jit(partial(CNN.apply, CNN_VARIABLES))
    words = np.array([[1, 2, 2, 3, 0], [1, 2, 3, 0, 0]])
    expected = np.zeros(TOKENS.shape)
    for row, index in zip(*np.nonzero(words), strict=True):
        remaining = np.pad(TOKENS[row, words[row] != words[row, index]], (0, 5))[:5]
        probs = jax.nn.softmax(classify(np.stack([TOKENS[row], remaining])))[:, STYLE[row]]
        expected[row, index] = probs[0] - probs[1]
    for classifier in classify, CNN.bind(CNN_VARIABLES):
        scores = nn.compute_importance_scores(classifier, TOKENS, words, STYLE)
        np.testing.assert_allclose(scores, expected, atol=1e-5)


@pytest.mark.parametrize("bind", [CNN.bind, lambda variables: partial(CNN.apply, variables)])
def test_deletion_works_under_jit_grad_and_vmap(bind):
    def compute_loss(variables, tokens, beta):
        classifier, words = bind(variables), nn.word_numbers(tokens, np.ones(12, bool))
        kept = nn.delete(classifier, tokens, words, STYLE, 0.0, beta).kept
        return nn.compute_importance_scores(classifier, kept, None, STYLE).sum(), kept

    compute = jax.jit(jax.vmap(jax.grad(compute_loss, has_aux=True), (None, None, 0)))
    gradients, kept = compute(CNN_VARIABLES, TOKENS, np.array([1.0, 0.5]))
    assert (kept != nn.PAD).sum(axis=-1).tolist() == [[4, 3], [2, 2]]
    assert all(np.isfinite(x).all() and np.any(x) for x in jax.tree.leaves(gradients))


def test_one_hot_soft_tokens_equal_token_ids():
    @jax.jit
    def apply_both(tokens):
        logits = GENERATOR.apply(GENERATOR_VARIABLES, tokens, np.eye(2), TOKENS)
        return logits, CNN.apply(CNN_VARIABLES, tokens)

    actual, expected = apply_both(np.eye(12, dtype=np.float32)[TOKENS]), apply_both(TOKENS)
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-5), actual, expected)


def test_a_plain_key_seeds_dropout():
    apply = jax.jit(partial(GENERATOR.apply, GENERATOR_VARIABLES, TOKENS, np.eye(2), TOKENS))
    assert (apply(KEY) == apply(KEY)).all()
    assert not np.allclose(apply(KEY), apply(jax.random.key(1)))


def test_a_noiseless_rollout_at_low_temperature_is_greedy_decoding():
    @jax.jit
    def roll_out(variables):
        bound = GENERATOR.bind(variables)
        memory, options = bound.encode(TOKENS), {"relaxation": "softmax"}
        tokens = nn.sample_soft_rollout(KEY, bound, memory, np.eye(2), 4, 1e-4, **options).argmax(
            -1
        )
        return tokens, bound.decode_teacher_forced(memory, np.eye(2), tokens).argmax(-1)

    np.testing.assert_array_equal(*roll_out(GENERATOR_VARIABLES))


def test_beam_search_takes_stop_tokens_and_logits_processors():
    def step_fn(state, token):
        return 9.0 * jax.nn.one_hot(token + 1, 12), state

    def skip_token_7(logits, _position):
        return logits.at[:, 8].add(logits[:, 7]).at[:, 7].set(-20.0)

    logits, state = 9.0 * jax.nn.one_hot(jnp.array([5, 10]), 12), nn.DecoderState(None)
    options = {"stop_token_ids": (9, 11), "logits_processors": [skip_token_7]}
    beams = nn.beam_search(step_fn, logits, state, 5, 2, **options)
    assert beams.tokens[:, 0].tolist() == [[5, 6, 8, 0, 0], [10, 0, 0, 0, 0]]
