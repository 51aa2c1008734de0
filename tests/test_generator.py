import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from sst_jax.config import TransformerConfig
from sst_jax.data.tokens import END, PAD, SPECIALS
from sst_jax.nn.decoding import beam_search
from sst_jax.nn.generator import Generator
from sst_jax.nn.linear import batched_matmul
from sst_jax.nn.losses import cross_entropy
from sst_jax.nn.packing import Packing
from sst_jax.nn.rng import PerExampleRng, dropout
from sst_jax.nn.transformer import Stack

SOURCE = np.array([[4, 5, 6, 4], [6, 4, PAD, PAD], [PAD] * 4])
STYLE = np.array([[1, 0], [0, 1], [0.5, 0.5]], np.float32)
SHAPE = {"width": 16, "heads": 2, "feed_forward": 16, "encoder_layers": 1}


def random_weights(module, *example):
    rng, shapes = np.random.default_rng(0), jax.eval_shape(module.init, jax.random.key(0), *example)
    return jax.tree.map(lambda x: rng.normal(0, 0.5, x.shape).astype(np.float32), shapes)


def build(vocab_size, **options):
    module = Generator(TransformerConfig(**SHAPE, **options), vocab_size, 16, style_count=2)
    return module, random_weights(module, SOURCE, STYLE, SOURCE)


@partial(jax.jit, static_argnums=(0, 5, 6))
def search(module, variables, source, style, limits, length, beams):
    bound, allowed = module.bind(variables), jnp.arange(module.vocab_size) >= SPECIALS
    memory = bound.encode(source)
    start = bound.prefill_cache(memory, style, length)
    return beam_search(
        bound.make_step_fn(), *start, length, beams, max_lengths=limits, allowed=allowed
    )


@pytest.mark.parametrize("options", [{}, {"norm": "post", "activation": "gelu"}])
def test_cached_greedy_decoding_equals_uncached(options):
    module, variables = build(700, **options)
    uncached, written = jax.jit(module.apply), np.zeros((3, 6), np.int32)
    for position in range(6):
        logits = np.array(uncached(variables, SOURCE, STYLE, written)[:, position])
        logits[:, : END + (position == 0)] = -np.inf
        written[:, position] = logits.argmax(axis=1)
    limits = np.array([6, 4, 6])
    written[(np.cumsum(written == END, axis=1) > 0) | (np.arange(6) >= limits[:, None])] = PAD
    assert (search(module, variables, SOURCE, STYLE, limits, 6, 1).tokens[:, 0] == written).all()


def log_probs(module, variables, row, sentences, limit):
    targets = np.array([[*s, END, *[PAD] * limit][:limit] for s in sentences])
    source, style = (np.repeat(x[row : row + 1], len(targets), axis=0) for x in (SOURCE, STYLE))
    losses = cross_entropy(jax.jit(module.apply)(variables, source, style, targets), targets)
    return -np.where(targets == PAD, 0, losses).sum(axis=1)


def test_a_wide_enough_beam_finds_every_sentence_in_order():
    module, variables = build(SPECIALS + 2)
    sentences = [s for n in (1, 2) for s in itertools.product((4, 5), repeat=n)]
    found = search(module, variables, SOURCE, STYLE, np.full(3, 2), 2, len(sentences))
    for row in range(2):
        scores = log_probs(module, variables, row, sentences, 2)
        tokens = [tuple(t for t in beam if t != PAD) for beam in found.tokens[row].tolist()]
        assert tokens == [sentences[i] for i in np.argsort(-scores)]
        np.testing.assert_allclose(found.log_prob[row], np.sort(scores)[::-1], atol=1e-4)


def test_beams_carry_their_own_caches_and_ignore_padding_and_neighbours():
    module, variables = build(700)
    found = search(module, variables, SOURCE, STYLE, np.array([6, 5, 0]), 6, 3)
    sentences = [[t for t in beam if t != PAD] for beam in found.tokens[1].tolist()]
    expected = log_probs(module, variables, 1, sentences, 5)
    np.testing.assert_allclose(found.log_prob[1], expected, atol=1e-4)
    alone = search(module, variables, SOURCE[1:2, :2], STYLE[1:2], np.array([5]), 9, 3)
    assert (alone.tokens[0, :, :6] == found.tokens[1]).all()
    assert (found.tokens[2] == PAD).all()


def test_packing_changes_no_logit():
    module, variables = build(20)
    target = np.array([[7, 8, END, PAD], [9, END, PAD, PAD], [PAD] * 4])

    @jax.jit
    def packed(variables):
        bound, outputs = (
            module.bind(variables),
            Packing.from_mask(jnp.array(target != PAD), capacity=6),
        )
        return bound.decode_teacher_forced(
            bound.encode(SOURCE, capacity=6), STYLE, target, output_layout=outputs
        )

    expected = jax.jit(module.apply)(variables, SOURCE, STYLE, target)[target != PAD]
    np.testing.assert_allclose(packed(variables)[:5], expected, atol=1e-5)


def test_sentences_packed_in_one_row_do_not_see_each_other():
    stack = Stack(TransformerConfig(**SHAPE), depth=1, causal=True)
    x = np.random.default_rng(0).normal(size=(1, 6, 16)).astype(np.float32)
    segments = np.array([[1, 1, 2, 2, 2, 0]])
    apply = partial(jax.jit(stack.apply), random_weights(stack, x, segments))
    alone = apply(x[:, 2:5], np.ones((1, 3), int))
    np.testing.assert_allclose(apply(x, segments)[:, 2:5], alone, atol=1e-5)


@pytest.mark.parametrize("columns", [2, 7])
def test_hand_written_gradients_equal_jaxs_own(columns):
    rng = np.random.default_rng(0)
    a, b, labels = (
        rng.normal(size=(2, 3, 4)),
        rng.normal(size=(2, 4, columns)),
        np.eye(2, 3, dtype=int),
    )

    def ours(a, b):
        return cross_entropy(batched_matmul(a, b), labels).sum()

    def plain(a, b):
        return -(jax.nn.log_softmax(a @ b) * jax.nn.one_hot(labels, columns)).sum()

    found, expected = (jax.jit(jax.value_and_grad(f, (0, 1)))(a, b) for f in (ours, plain))
    jax.tree.map(partial(np.testing.assert_allclose, atol=1e-5), found, expected)


def test_the_rng_is_uniform_independent_and_tied_to_the_example():
    key = jax.random.key(0)
    rng = PerExampleRng.for_examples(key, np.arange(200))
    draws, forked = np.array(rng.uniform(500)), np.array(rng.fold_in(1).uniform(500))
    assert draws.min() > 0 and draws.max() < 1
    assert np.abs(np.histogram(draws, 10, (0, 1))[0] - 10_000).max() < 400
    for a, b in (draws, forked), (draws[1:], draws[:-1]), (draws[:, 1:], draws[:, :-1]):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.015
    assert (PerExampleRng.for_examples(key, np.array([7])).uniform(20) == draws[7, :20]).all()
    assert float(rng.gumbel(500).mean()) == pytest.approx(np.euler_gamma, abs=0.02)
    dropped = dropout(jnp.ones((200, 500)), 0.25, rng)
    assert float((dropped == 0).mean()) == pytest.approx(0.25, abs=0.01)
    assert float(dropped.mean()) == pytest.approx(1, abs=0.01)
