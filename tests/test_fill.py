"""Delete and fill on the synthetic corpus: from nothing, on a made-up BART, and taught by that."""

import dataclasses
import shutil

import numpy as np
import pytest
from fake_bart import write_bart
from latent_runs import NEGATIVE, are_trees_equal, check_bench, make_small_config
from small_runs import write_corpus

import sst_jax
from sst_jax.store.weights import load_weights

pytestmark = pytest.mark.slow

SIZE = {"width": 32, "heads": 2, "feed_forward": 64, "encoder_layers": 1, "decoder_layers": 1}
FAST = {"batch_size": 32, "learning_rate": 1e-2, "checkpoint_every": 1000}
SEARCH = {"beams": 2, "shortlist": 2}
FILL = make_small_config(
    "fill",
    {
        "model": SIZE,
        "fluency": {"model": SIZE, "train": FAST | {"steps": 150}},
        "filler": FAST | {"steps": 500},
        "first": {"sentences": 1000, "search": SEARCH | {"maskings": 2}},
        "first.train": FAST | {"steps": 300},
        "second": {"sentences": 500, "search": SEARCH, "train": FAST | {"steps": 100}},
        "tagger": {"model": SIZE, "train": FAST | {"steps": 200}},
        "transfer": SEARCH,
    },
)


@pytest.fixture(scope="module")
def run(tmp_path_factory, unbroken):
    sst_jax.train(FILL, directory := tmp_path_factory.mktemp("fill"), reuse=[unbroken])
    return directory


@pytest.fixture(scope="module")
def teacher(run, tmp_path_factory):
    """The BART that it starts from is gone afterwards."""
    bart, tuning = write_bart(tmp_path_factory.mktemp("bart")), FAST | {"steps": 60}
    a_round = {"sentences": 256, "search": SEARCH | {"maskings": 2}, "train": tuning}
    changes = {"bart": str(bart), "filler": FAST | {"steps": 700, "max_epochs": 30}}
    changes |= {"critic": tuning, "transfer": a_round["search"]}
    changes |= dict.fromkeys(["first", "second"], a_round)
    sst_jax.train(
        make_small_config("fill-bart", changes), directory := tmp_path_factory.mktemp("teacher")
    )
    shutil.rmtree(bart)
    return directory


def flipped(model, **options):
    outputs = model.transfer(NEGATIVE, "positive", "negative", **options)
    return model.classify(outputs).count("positive") / len(NEGATIVE)


def test_on_bart_it_learns_too_and_an_export_needs_no_bart(teacher, tmp_path):
    sst_jax.export(teacher, tmp_path)
    assert flipped(sst_jax.load(tmp_path)) > 0.6


def test_a_teachers_rewrites_take_the_place_of_its_own(run, teacher, tmp_path):
    lender, student = shutil.copytree(teacher, tmp_path / "teacher"), tmp_path / "student"
    model = sst_jax.train(FILL, student, teacher=lender, reuse=[run])
    assert flipped(model, beams=1) > 0.5
    assert not (student / "stages/first-pairs").exists()
    shutil.rmtree(lender)
    sst_jax.train(FILL, student, teacher=lender)
    sst_jax.export(student, tmp_path / "export")
    assert sst_jax.load(tmp_path / "export").config.teacher == ""


def test_a_teacher_that_cannot_teach_is_refused_before_any_work(unbroken, teacher, tmp_path):
    sst_jax.export(teacher, tmp_path / "export")
    tastes = {taste: [f"{taste} dish {n}" for n in range(200)] for taste in ("sour", "sweet")}
    other = write_corpus(tmp_path / "other", **tastes)
    for changes, named in (
        ({"teacher": unbroken}, "a run of sst,"),
        ({"teacher": tmp_path / "export"}, "exported or distilled"),
        ({"teacher": teacher, "data": other}, "sour, sweet"),
    ):
        with pytest.raises(sst_jax.UserError, match=named):
            sst_jax.train(FILL, tmp_path / "run", changes)
        assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("options", [{}, {"beams": 0}, {"beams": 1}, {"maskings": 2}])
def test_it_learns_to_change_the_style_with_few_edits(run, options):
    model = sst_jax.load(run)
    results = model.report(NEGATIVE, "positive", "negative", **options)
    assert model.classify([r.output for r in results]).count("positive") > 0.6 * len(NEGATIVE)
    changed = sum(len(edit.old.split()) for result in results for edit in result.edits)
    assert changed < 0.4 * sum(len(text.split()) for text in NEGATIVE)


def test_scores_are_on_one_scale_whatever_the_beams(run):
    model = sst_jax.load(run)
    for options in {"maskings": 2}, {"beams": 1, "maskings": 2}, {"beams": 1, "revisions": 1}:
        results = model.report(NEGATIVE, "positive", "negative", **options)
        scores = [c.score for result in results for c in result.sentences[0].candidates]
        # The most that the terms in favour could give, with a rise of 20 nats in fluency.
        weights = FILL.ranking
        gains = weights.likeness + weights.length + 6 * weights.margin + 20 * weights.fluency
        assert max(scores) < gains


def test_revisions_spoil_no_draft(run):
    model = sst_jax.load(run)
    reports = (model.report(NEGATIVE, "positive", "negative", beams=2, revisions=n) for n in (0, 1))
    drafts, revised = (
        [max((c.score for c in r.sentences[0].candidates), default=-1e3) for r in results]
        for results in reports
    )
    assert max(drafts) > -1e3 and np.subtract(revised, drafts).min() > -1e-3


def test_a_style_mark_has_no_punctuation_cost(run):
    model = sst_jax.load(run)
    ranker, ((stop, comma),) = model.rewriter.token_rewriter.ranker, model.tokenizer.encode([". ,"])
    for marks, expected in (".", [0, 1]), ("", [1, 1]):
        costs = dataclasses.replace(ranker, style_marks=marks)._costs
        assert costs[2, [stop, comma]].tolist() == expected


def test_an_unpaired_run_abstains_too(run):
    results = sst_jax.load(run).report(NEGATIVE, "positive", "negative", min_acceptability=1)
    assert [result.output for result in results] == list(NEGATIVE)
    assert any(0 < (result.sentences[0].acceptability or 0) < 1 for result in results)


def test_an_export_rewrites_the_same(run, tmp_path):
    sst_jax.export(run, tmp_path / "export")
    ours, theirs = (
        sst_jax.load(x).transfer(NEGATIVE, "positive") for x in (run, tmp_path / "export")
    )
    assert ours == theirs != NEGATIVE


def test_a_search_goes_on_from_the_parts_that_it_has(run, tmp_path, capfd):
    pairs = shutil.copytree(run, tmp_path / "copy") / "stages/first-pairs"
    (pairs / "1.safetensors").unlink()
    capfd.readouterr()
    sst_jax.train(FILL, tmp_path / "copy")
    said = capfd.readouterr().err
    assert "sentence 201 of" in said and "sentence 1 of" not in said
    again, first = (load_weights(x, "1.safetensors") for x in (pairs, run / "stages/first-pairs"))
    assert are_trees_equal(again, first) and len(np.unique(first["rows"])) > 160


@pytest.mark.parametrize(("method", "named"), [("fill", "can't start"), ("fgim", "a run of sst")])
def test_a_parent_of_another_method_is_refused_before_any_work(method, named, unbroken, tmp_path):
    with pytest.raises(sst_jax.UserError, match=named):
        sst_jax.train(method, tmp_path / "run", data="synthetic", init_from=unbroken)
    assert not (tmp_path / "run").exists()


def test_a_tagger_can_be_added_to_a_run_that_has_none(run, tmp_path):
    model = sst_jax.train(FILL, tmp_path, {"tagger.tags": 0}, reuse=[run])
    with pytest.raises(sst_jax.UserError, match="tagger"):
        flipped(model, beams=0)
    assert flipped(sst_jax.train(FILL, tmp_path, reuse=[run]), beams=0) > 0.6


def test_bench_has_its_steps(tmp_path):
    check_bench(
        make_small_config("fill-bart", {"bart": str(write_bart(tmp_path))}),
        "editor",
        "critic",
        "propose",
    )
    check_bench(FILL, "fluency", "editor", "tagger", "propose")
