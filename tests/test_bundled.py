"""The models in the package."""

import numpy as np
import pytest

import sst_jax
from sst_jax.configure import load_config, override
from sst_jax.model_names import BUILT_IN_MODELS


@pytest.mark.parametrize("name", ["sentiment", "detox"])
def test_each_is_small_and_made_by_its_preset(name):
    assert sum(path.stat().st_size for path in BUILT_IN_MODELS[name].rglob("*")) < 20e6
    assert sst_jax.load(name).config == load_config(name)


def test_it_edits_only_the_opinion():
    texts = ["The soup was cold.", "Zoë's ½ price 😀 soup was awful"]
    results = sst_jax.load().report(texts, to="positive", candidates=3)
    for result, old in zip(results, ("cold", "awful"), strict=True):
        (edit,), (sentence,) = result.edits, result.sentences
        assert (edit.old, sentence.status) == (old, "moved")
        scores = [candidate.score for candidate in sentence.candidates]
        assert len(scores) == 3 and scores == sorted(scores, reverse=True)


def test_its_tagger_edits_in_one_pass():
    model, texts = sst_jax.load(), ["The soup was awful.", "Awful", "I will not be back."]
    assert model.classify(model.transfer(texts, "positive", beams=0)) == ["positive"] * 3
    with pytest.raises(sst_jax.UserError, match="no candidates"):
        model.transfer(texts, "positive", beams=0, candidates=2)


def test_more_strength_changes_more():
    model, text = (
        sst_jax.load(),
        "Great pizza and it is close to the station.",
    )
    light, strong = (
        model.report(text, "negative", strength=s, min_acceptability=0) for s in (0.1, 4)
    )
    assert 0 < len(light.edits) < len(strong.edits)


@pytest.mark.parametrize("beams", [1, 4])
def test_the_estimate_from_the_search_is_near_that_of_a_second_pass(beams):
    model, texts = sst_jax.load(), ["the staff were rude .", "i will never eat there again ."]
    styles = np.zeros(2, np.int32), np.ones(2, np.int32)
    rewrites = model.rewriter(texts, *styles, override(model.config.transfer, {"beams": beams}))
    # A trailing space has no token, but the text is then not the search's own.
    reused, computed = (
        rewrites.estimate_acceptability(np.arange(2), [text + end for text in rewrites.texts])
        for end in ("", " ")
    )
    assert reused == pytest.approx(computed, abs=0.05) and reused.tolist() != computed.tolist()


def test_it_leaves_facts_and_praise_alone():
    text = "The parcel has two cables in it. I love the sound. Press the left button to mute it."
    assert sst_jax.load().transfer(text, "positive") == text


def test_detox_removes_only_the_abuse():
    model = sst_jax.load("detox")
    assert model.transfer("The damn printer is broken.", "civil") == "The printer is broken."
    criticism = "The report is late and its figures are wrong."
    assert model.transfer(criticism, "civil") == criticism
    with pytest.raises(sst_jax.UserError, match="it writes: civil"):
        model.transfer(criticism, "toxic")


@pytest.mark.parametrize("beams", [0, 4])
def test_a_rewrite_below_the_threshold_is_withheld_and_reported(beams):
    text = "The staff were rude. Pressing undo is a lottery in which I have had the worst of luck."
    model, options = sst_jax.load(), {"beams": beams, "threshold": 0.5}
    before = model.report(text, "positive", min_acceptability=1e-9, **options)
    after = model.report(text, "positive", min_acceptability=0.5, **options)
    high, low = (sentence.acceptability for sentence in after.sentences)
    assert low < 0.5 < high and [s.acceptability for s in before.sentences] == [high, low]
    assert [sentence.status for sentence in after.sentences] == ["moved", "abstained"]
    assert after.output == before.sentences[0].output + text[20:] != before.output
    assert after.edits == [edit for edit in before.edits if edit.start < 20]
