"""How the Stable Style Transformer chooses among its hypotheses."""

import jax
import numpy as np
import pytest
from small_runs import CONFIG
from test_generator import random_weights
from test_losses import CNN, GENERATOR, STYLES, VOCAB

import sst_jax
from sst_jax import UserError
from sst_jax.data.tokens import END, Ragged
from sst_jax.methods.sst.ranking import FluencyScorer, Ranker
from sst_jax.methods.sst.rewriter import list_encoder_inputs
from sst_jax.nn.language_model import LanguageModel
from sst_jax.nn.scorers import make_scorer
from sst_jax.training.dev import compute_self_bleu

TEXTS = ["The food was cold.", "The service was slow and the soup was awful.", "Bad."]


def test_partial_deletions_are_the_distinct_states_of_the_loop():
    sentences = Ragged.from_rows([[5, 6, 7, 8, 9], [5, 6], [7]])
    rounds = Ragged.from_rows([[2, 0, 1, 1, 3], [0, 1], [0]])
    inputs, owners = list_encoder_inputs(sentences, rounds, 2)
    assert inputs.tolist() == [[6], [5], [7], [5, 6, 7, 8, 9], [5, 6], [5, 6, 9]]
    assert owners.tolist() == [0, 1, 2, 0, 1, 0]


def test_the_score_follows_its_formula_at_any_padding():
    rewrites, sources = np.array([[5, 6, 8, 0]]), np.array([[5, 6, 7, 0]])
    module = LanguageModel.for_generator(GENERATOR.config, GENERATOR)
    variables = random_weights(module, rewrites, np.array([2]))
    classifier = random_weights(CNN, rewrites)
    fluency = FluencyScorer(module, variables["params"], np.full(VOCAB, np.exp(-2)))
    ranker = Ranker(make_scorer(CNN, classifier["params"]), 2.0, 3.0, 5.0, 7.0, fluency)

    probability = jax.nn.softmax(jax.jit(CNN.apply)(classifier, rewrites))[0, 2]
    nll = module.bind(variables).compute_token_nll(np.array([[5, 6, 8, END]]), np.array([[2]]))
    expected = (
        2 * np.log(probability)
        + 3 * np.log(probability / (1 - probability)).clip(-6, 6)
        + 5 * 3 * (2 / 3 + 1 / 2) / 4
        + 7 * (0.5 * 3 * 2 - nll.sum())
    )
    for padding in 0, 3:
        padded = (np.pad(x, [(0, 0), (0, padding)]) for x in (rewrites, sources))
        score = jax.jit(Ranker.score)(ranker, *padded, np.eye(STYLES)[[2]])
        np.testing.assert_allclose(score, [expected], rtol=1e-4)


def test_a_model_without_a_language_model_refuses_a_fluency_weight(model):
    with pytest.raises(UserError, match=r"train it with transfer\.fluency_weight"):
        model.transfer(TEXTS, "positive", fluency_weight=1.0)


def test_the_best_of_a_sentences_searches_is_chosen(model):
    """With `alpha` 0, the last state of deletion has lost words that the first states have."""
    texts, options = TEXTS[:2], {"alpha": 0.0, "beta": 0.0, "beams": 4, "content_weight": 5.0}
    single, ranked = (
        model.transfer(texts, "positive", partial_deletions=count, **options) for count in (0, 4)
    )
    assert compute_self_bleu(texts, ranked) > compute_self_bleu(texts, single)
    assert model.classify(ranked) == ["positive"] * 2


@pytest.mark.slow
def test_the_language_model_for_ranking_is_trained_and_exported(unbroken, tmp_path):
    settings = {
        "transfer": {"beams": 2, "fluency_weight": 50.0, "partial_deletions": 1},
        "language_model.model": {"width": 8, "feed_forward": 8, "decoder_layers": 1},
        "language_model.train.steps": 2,
    }
    model = sst_jax.train(CONFIG, tmp_path / "run", settings, reuse=[unbroken])
    sst_jax.export(tmp_path / "run", tmp_path / "export")
    exported = sst_jax.load(tmp_path / "export")
    assert set(exported.params) == {"classifier", "generator", "language-model"}
    rewrites = model.transfer(TEXTS, "positive", "negative")
    assert exported.transfer(TEXTS, "positive", "negative") == rewrites
    assert model.transfer(TEXTS, "positive", "negative", fluency_weight=0.0) != rewrites
