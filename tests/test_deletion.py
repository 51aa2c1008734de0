import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from sst_jax.config import ClassifierConfig
from sst_jax.data.tokens import SPECIALS, Ragged
from sst_jax.nn.classifier import TextCnn
from sst_jax.nn.deletion import AnyClassifier, delete, word_numbers
from sst_jax.nn.scorers import TableCnn

VOCAB, STYLES, WIDTH, BATCH = 40, 3, 9, 5
STARTS_WORD = np.arange(VOCAB) < 30
CNN = TextCnn(ClassifierConfig(width=8, filters=8), VOCAB, STYLES)
# Distinct tokens, since equal neighbours tie and either may go first.
ROW = st.lists(st.integers(SPECIALS, VOCAB - 1), max_size=WIDTH, unique=True)
ROWS = st.lists(ROW, min_size=BATCH, max_size=BATCH)
EDGES = [[], [5], [31], [5, 31, 32], list(range(4, 4 + WIDTH))]
SHARES = st.sampled_from([0.0, 0.2, 0.35, 0.5, 0.6, 0.75, 1.0])


@jax.jit
def apply(params, tokens):
    return CNN.apply({"params": params}, tokens)


@pytest.fixture(scope="module")
def params():
    shapes = jax.eval_shape(CNN.init, jax.random.key(0), np.ones((1, 1), int))["params"]
    rng = np.random.default_rng(0)
    return jax.tree.map(lambda x: rng.normal(0, 0.4, x.shape).astype(np.float32), shapes)


@pytest.fixture(scope="module", params=["table", "plain"])
def scorer(request, params):
    return (
        TableCnn.from_params(CNN, params)
        if request.param == "table"
        else AnyClassifier(apply, params)
    )


def matrix(rows, width=WIDTH):
    return Ragged.from_rows(rows).pad(np.arange(len(rows)), width)


def run(scorer, rows, style, alpha, beta, width=WIDTH):
    tokens = matrix(rows, width)
    words, styles = word_numbers(tokens, STARTS_WORD), np.full(len(rows), style, np.int32)
    return jax.device_get(delete(scorer, tokens, words, styles, alpha, beta, rows_per_pass=2))


def by_the_rule(params, row, style, alpha, beta):
    def probability(words):
        logits = np.array(apply(params, matrix([[t for word in words for t in word]]))[0], float)
        return np.exp(logits[style]) / np.exp(logits).sum()

    words = []
    for token in row:
        if STARTS_WORD[token] or not words:
            words.append([])
        words[-1].append(token)
    count = len(words)
    while len(words) > 1 and (len(words) - 1) / count >= beta:
        words = min((words[:i] + words[i + 1 :] for i in range(len(words))), key=probability)
        if probability(words) < alpha:
            break
    return [token for word in words for token in word]


@settings(max_examples=40)
@given(ROWS, st.integers(0, STYLES - 1), SHARES, SHARES)
@example(EDGES, 0, 0.0, 0.0)
@example([[4, 5, 6, 7, 8]] * BATCH, 1, 0.0, 0.6)
def test_the_compiled_loop_follows_the_rule(scorer, params, rows, style, alpha, beta):
    expected = [by_the_rule(params, row, style, alpha, beta) for row in rows]
    assert run(scorer, rows, style, alpha, beta).kept.tolist() == matrix(expected).tolist()


@given(ROWS, st.integers(1, 4))
@example(EDGES, 1)
def test_the_shortcut_equals_the_plain_classifier(params, rows, hole):
    tokens, table, plain = (
        matrix(rows),
        TableCnn.from_params(CNN, params),
        AnyClassifier(apply, params),
    )
    ends = np.minimum(np.arange(WIDTH) + hole, WIDTH) + 0 * tokens
    for ours, theirs in zip(*(_scores(s, tokens, ends) for s in (table, plain)), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


@jax.jit
def _scores(scorer, tokens, ends):
    return scorer.compute_logits(tokens), scorer.compute_logits_without(tokens, ends)


@settings(max_examples=20)
@given(ROWS)
@example(EDGES)
def test_padding_and_neighbours_change_nothing(params, rows):
    scorer = TableCnn.from_params(CNN, params)
    together = run(scorer, rows, 2, 0.2, 0.3)
    for i, row in enumerate(rows):
        alone = run(scorer, [row], 2, 0.2, 0.3, width=WIDTH + 7)
        assert (alone.rounds[0, :WIDTH] == together.rounds[i]).all()
    narrow, wide = (apply(params, matrix(rows, width)) for width in (WIDTH, WIDTH + 7))
    np.testing.assert_allclose(narrow, wide, atol=1e-5)


def test_saturated_probabilities_still_rank_and_thresholds_do_not_recompile():
    traces = []

    def count_tokens(weights, tokens):
        traces.append(1)
        return jnp.stack([weights[tokens].sum(axis=1), jnp.zeros(len(tokens))], axis=1)

    scorer = AnyClassifier(count_tokens, np.array([0, 0, 0, 0, 200, 400, 300], np.float32))
    assert run(scorer, [[4, 5, 6]], 0, 0.7, 0.0).rounds[0, :3].tolist() == [0, 1, 2]
    assert run(scorer, [[4, 5, 6]], 0, 0.9, 0.5).rounds[0, :3].tolist() == [0, 1, 0]
    assert len(traces) == 1
