import json

import pytest

import sst_jax
from sst_jax import UserError
from sst_jax.data.sources import load_corpus
from sst_jax.evaluation.config import EvaluationConfig
from sst_jax.evaluation.scores import evaluate
from sst_jax.evaluation.systems import run_model
from sst_jax.model_names import BUILT_IN_MODELS

CORPUS = load_corpus("synthetic")
POSITIVE = {t for t, label in zip(CORPUS.train.texts, CORPUS.train.labels, strict=True) if label}
POSITIVE_WORDS = {word for text in POSITIVE for word in text.split()}


def test_tiny_changes_the_style_and_keeps_the_rest(model):
    system = run_model("tiny", model, CORPUS)
    scores = evaluate([system], CORPUS, EvaluationConfig(metrics="basic")).systems[0].figures
    assert scores["acc_domain"].value > 95 and scores["self_bleu"].value > 45
    assert scores["copies"].value == 0


@pytest.mark.parametrize("beams", [1, 4])
def test_a_string_gives_a_string_cased_like_it(model, beams):
    rewrite = model.transfer("The food was cold.", to="positive", beams=beams)
    *start, last = rewrite.removesuffix(".").split()
    assert start == ["The", "food", "was"] and last in POSITIVE_WORDS and rewrite.endswith(".")


def test_a_sentence_is_rewritten_alike_in_any_company(model):
    texts = CORPUS.test.texts[:60]
    together = model.transfer(texts, "positive", "negative")
    assert [model.transfer(text, "positive") for text in texts[:12]] == together[:12]
    assert model.transfer(texts[::-1], "positive", "negative") == together[::-1]


def test_characters_that_the_corpus_lacks_come_back(model):
    rewrite = model.transfer("Zoë's café… ½ 😀 The soup was cold", "positive", "negative")
    assert rewrite.startswith("Zoë's café… ½ 😀 ") and "cold" not in rewrite


def test_a_long_review_keeps_its_tail_and_its_line_breaks(model):
    sentence = "The " + ", the ".join(["soup was cold and the waiter was rude"] * 4) + " and slow."
    tail = "\r\n\r\nIf you go there, ask for Marisol."
    review = "\n".join([sentence] * 3) + tail
    rewrite = model.transfer(review, "positive", "negative")
    assert rewrite.endswith(tail) and rewrite.count("\n") == 4 and "cold" not in rewrite
    assert len(rewrite.split()) > 0.9 * len(review.split())


def test_without_a_directory_the_bundled_model_is_used(command, model, tiny_run, monkeypatch):
    monkeypatch.setitem(BUILT_IN_MODELS, "sentiment", tiny_run)
    expected = model.transfer("The soup was cold.", "positive")
    assert sst_jax.load().transfer("The soup was cold.", "positive") == expected
    assert command("transfer", "--to", "positive", "The soup was cold.")[:2] == (0, expected + "\n")


def test_text_with_nothing_to_change_comes_back(model):
    texts = ["", "!!!", "  ", "很好", min(POSITIVE)]
    assert model.transfer(texts, to="positive") == texts
    assert model.transfer([], to="positive") == []


def test_alpha_and_beta_set_how_much_is_deleted(model):
    text = "the food was cold and the waiter was rude ."
    counts = [
        len(model.explain(text, alpha=a, beta=b).removals) for a, b in [(1, 0), (0, 0.5), (0, 1)]
    ]
    assert counts == [1, 5, 0]


def test_explain_finds_the_style_word_and_ends_on_the_rewrite(model):
    found = model.explain("the food was cold .")
    assert (found.source, found.target) == ("negative", "positive")
    assert max(found.words, key=lambda word: word.importance).text == " cold"
    assert "".join(word.text for word in found.words) == "the food was cold ."
    assert (found.removals[0].word, found.removals[0].left) == ("cold", "the food was .")
    assert found.walk[-1] == (1.0, model.transfer("the food was cold .", to="positive"))
    assert found.walk[0][1] != found.walk[-1][1]


@pytest.mark.parametrize(
    ("text", "options", "named"),
    [
        ("x", {"to": "postive"}, "negative, positive"),
        ("x", {"to": "positive", "source": "sad"}, "negative, positive"),
        ("x", {"to": "positive", "alpha": 7}, "alpha"),
        ("x", {"to": "positive", "gamma": 1}, "gamma"),
        ([None], {"to": "positive"}, "None"),
    ],
)
def test_a_mistake_is_named(model, text, options, named):
    with pytest.raises(UserError, match=named):
        model.transfer(text, **options)


def test_a_moved_run_rewrites_alike(model, tiny_copy):
    text = "the soup was cold ."
    assert sst_jax.load(tiny_copy).transfer(text, "positive") == model.transfer(text, "positive")


@pytest.mark.parametrize(
    ("file", "content", "named"),
    [
        ("run.json", json.dumps({"format": 99}), "upgrade"),
        ("run.json", "{", "damaged"),
        ("run.json", None, "not a run directory"),
        ("stages/generator/weights.safetensors", None, "has not finished"),
        ("stages/generator/weights.safetensors", "junk", "damaged"),
        ("stages/tokenizer/bpe.model", "junk", "damaged"),
    ],
)
def test_a_broken_run_directory_is_explained(tiny_copy, file, content, named):
    (tiny_copy / file).unlink()
    if content:
        (tiny_copy / file).write_text(content)
    with pytest.raises(UserError, match=named):
        sst_jax.load(tiny_copy)
