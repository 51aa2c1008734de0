"""FGIM and Emb2Emb. Compiling is most of the cost, so a few runs serve all the tests."""

import os
import shutil
import signal
import subprocess
import sys

import jax
import msgspec
import numpy as np
import pytest
from latent_runs import NEGATIVE, are_trees_equal, check_bench, make_small_config
from small_runs import records, weights, write_corpus

import sst_jax
from sst_jax.batching import classify
from sst_jax.configure import override, run_config
from sst_jax.data.sources import load_corpus
from sst_jax.data.tokens import Ragged
from sst_jax.errors import TrainingInterrupted
from sst_jax.methods.fgim.rewriter import Descent
from sst_jax.methods.latent.config import LatentClassifierConfig
from sst_jax.methods.latent.losses import LatentClassifier
from sst_jax.training.dev import compute_self_bleu
from sst_jax.training.log import StageLog
from sst_jax.training.step import init_params

pytestmark = pytest.mark.slow

STRENGTHS = [0.1, 0.3, 0.5, 0.8, 1.2, 2.0, 4.0]
SIZES = {
    "model": {
        "width": 32,
        "heads": 2,
        "feed_forward": 32,
        "encoder_layers": 1,
        "decoder_layers": 1,
    },
    "latent.size": 128,
    "autoencoder": {"steps": 400, "batch_size": 32, "learning_rate": 1e-2, "checkpoint_every": 400},
    "latent_classifier": {"hidden": [16], "blur": 0.2, "input_dropout": 0.05},
    "latent_classifier.train": {"steps": 200, "batch_size": 64, "learning_rate": 2e-2},
    "transfer": {"strength": 0.0, "strengths": STRENGTHS, "confidence": 0.7, "beams": 1},
}
MAPPING = {
    "mapping": {"hidden": 16, "discriminator": [8], "style_weight": 0.3},
    # Four devices divide this batch unevenly.
    "mapping.train": {
        "steps": 100,
        "batch_size": 30,
        "learning_rate": 1e-2,
        "checkpoint_every": 100,
    },
    "modified": {"batch_norm": True, "classifier": False},
}
FGIM = make_small_config("fgim", SIZES | {"classifier_weight": 0.1})
EMB2EMB = make_small_config("emb2emb", SIZES | MAPPING)
SWITCHES = """
extends = "base.toml"
mapping.train.steps = 0
[sweep]
sentences = 16
[[sweep.grid]]
modified.batch_norm = [false]
[[sweep.grid]]
modified.classifier = [true]
latent_classifier.train.steps = [0]
"""


def trained(config, directories, donor):
    sst_jax.train(config, run := directories.mktemp("run"), reuse=[donor])
    return run


@pytest.fixture(scope="module")
def fgim(tmp_path_factory, unbroken):
    return trained(FGIM, tmp_path_factory, unbroken)


@pytest.fixture(scope="module")
def emb2emb(tmp_path_factory, unbroken):
    return trained(EMB2EMB, tmp_path_factory, unbroken)


@pytest.fixture(scope="module")
def plugged(tmp_path_factory, fgim):
    """FGIM with three styles, on the autoencoder of a run with two."""
    directory, texts = tmp_path_factory.mktemp("plugged"), load_corpus("synthetic").train.texts
    dated = [f"we came on monday and {text}" for text in texts[::4] if text.count(" ") == 4]
    data = write_corpus(
        directory / "data", dated=dated, negative=texts[:400], positive=texts[-400:]
    )
    sst_jax.train(FGIM, directory / "run", data=data, style_names=[], init_from=fgim)
    return directory / "run"


@pytest.mark.parametrize("run", ["fgim", "emb2emb", "plugged"])
def test_a_run_changes_the_style_and_keeps_content_and_so_does_its_export(run, request, tmp_path):
    model = sst_jax.load(directory := request.getfixturevalue(run))
    rewrites = model.transfer(NEGATIVE, "positive", "negative")
    # A model this small changes some styles by mistake, and the search would pick those out.
    ways = ("positive", "negative"), ("negative", "positive")
    pushed = (model.transfer(NEGATIVE, to, source, strength=2.0) for to, source in ways)
    towards, away = (model.classify(texts).count("positive") for texts in pushed)
    assert towards - away > len(NEGATIVE) / 4
    assert compute_self_bleu(NEGATIVE, rewrites) > 2 * compute_self_bleu(NEGATIVE, rewrites[::-1])
    sst_jax.export(directory, tmp_path)
    assert sst_jax.load(tmp_path).transfer(NEGATIVE, "positive", "negative") == rewrites


def test_the_search_takes_the_smallest_strength_that_flips_and_reports_it(fgim):
    model = sst_jax.load(fgim)
    sentences = Ragged.from_rows(model.tokenizer.encode(NEGATIVE))
    source = np.zeros(len(sentences), np.int32)

    def rewritten(**options):
        options = msgspec.structs.replace(FGIM.transfer, **options)
        return model.rewriter.token_rewriter(sentences, source, 1 - source, options)

    fixed = [rewritten(strength=strength) for strength in STRENGTHS]
    # A fixed strength is obeyed, though it flips nothing or a smaller one would do.
    assert [set(own.strengths) for own in fixed] == [{strength} for strength in STRENGTHS]
    logits = np.stack([classify(model.rewriter.token_rewriter.scorer, own.tokens) for own in fixed])
    positive = np.asarray(jax.nn.softmax(logits))[..., 1]
    assert positive[0].mean() < 0.5 < positive[-1].mean()
    for confidence in 0.6, 0.99:
        flips = positive >= confidence
        found = rewritten(strengths=STRENGTHS[::-1], confidence=confidence)
        first, any_flips = flips.argmax(axis=0), flips.any(axis=0)
        expected = np.where(any_flips, np.take(STRENGTHS, first), np.nan)
        np.testing.assert_array_equal(found.strengths, expected)
        assert found.tokens.tolist() == [
            (fixed[k].tokens if any_flips[row] else sentences).tolist()[row]
            for row, k in enumerate(first)
        ]

    weak, unmoved = rewritten(strengths=STRENGTHS[:1]), positive[0] < 0.5
    assert np.isnan(weak.strengths[unmoved]).all()
    rows = np.flatnonzero(unmoved)
    assert weak.tokens.take(rows).tolist() == sentences.take(rows).tolist()


def test_the_compiled_descent_equals_a_plain_loop():
    classifier = LatentClassifier(LatentClassifierConfig(hidden=(5,)), 3)
    latents = np.random.default_rng(0).normal(0, 0.4, (3, 6)).astype(np.float32)
    params = init_params(classifier.module, 0, latents)
    targets, strengths, shares = np.array([2, 0, 1]), np.array([0.3, 1.5]), 0.8 ** np.arange(4)

    @jax.jit
    @jax.grad
    def gradient(vector, target):
        return jax.nn.log_softmax(classifier.compute_logits(params, vector))[target]

    def walk(vector, target, strength):
        for share in shares / shares.sum():
            way = np.asarray(gradient(vector, target))
            vector = vector + strength * share * way / np.linalg.norm(way)
        return vector

    expected = [[walk(z, t, s) for s in strengths] for z, t in zip(latents, targets, strict=True)]
    descent = Descent(classifier, params, steps=4, decay=0.8)
    found = jax.jit(Descent.__call__)(descent, latents, targets, strengths)
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_plugged_in_run_trains_only_classifiers(plugged, fgim):
    assert are_trees_equal(weights(plugged, "autoencoder"), weights(fgim, "autoencoder"))
    stages = {stage for stage, _ in records(plugged, "loss")}
    assert stages == {"classifier", "dev-classifier", "latent-classifier"}
    model = sst_jax.load(plugged)
    assert model.styles == ("dated", "negative", "positive")
    assert "dated" in model.classify(model.transfer(NEGATIVE, "dated", "negative"))


def test_in_a_sweep_each_switch_changes_only_its_own_part(emb2emb, tmp_path):
    (tmp_path / "base.toml").write_bytes(msgspec.toml.encode(EMB2EMB))
    (tmp_path / "sweep.toml").write_text(SWITCHES)
    rows = sst_jax.sweep(tmp_path / "sweep.toml", tmp_path / "out", reuse=[emb2emb]).rows
    unnormed, deeper = (tmp_path / "out" / row.outcomes[0].run for row in rows)

    def shapes(run, stage):
        return jax.tree.map(np.shape, weights(run, stage))

    assert are_trees_equal(
        weights(unnormed, "latent-classifier"), weights(emb2emb, "latent-classifier")
    )
    assert shapes(unnormed, "mapping")["mapping"] != shapes(emb2emb, "mapping")["mapping"]

    assert are_trees_equal(weights(deeper, "autoencoder"), weights(emb2emb, "autoencoder"))
    assert len(shapes(deeper, "latent-classifier")) > len(shapes(emb2emb, "latent-classifier"))
    assert run_config(deeper).critic.input_dropout == 0 < EMB2EMB.critic.input_dropout
    assert shapes(deeper, "mapping") == shapes(emb2emb, "mapping")


@pytest.fixture
def unmapped(emb2emb, tmp_path):
    """A copy of the run, without its last stage."""
    ignored = shutil.ignore_patterns("mapping", "metrics.jsonl")
    return shutil.copytree(emb2emb, tmp_path / "run", ignore=ignored)


def test_an_interrupted_stage_resumes_to_the_same_weights(emb2emb, unmapped, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(TrainingInterrupted):
        patch.setattr(StageLog, "log_training", lambda *_: signal.raise_signal(signal.SIGTERM))
        sst_jax.train(EMB2EMB, unmapped)
    sst_jax.train(EMB2EMB, unmapped)
    assert list(records(unmapped, "loss")) == [("mapping", 100)]
    assert are_trees_equal(weights(unmapped, "mapping"), weights(emb2emb, "mapping"))


def test_batch_norm_gives_the_same_on_four_devices_as_on_one(emb2emb, unmapped):
    script = """if True:
        import sys, sst_jax, sst_jax.methods.emb2emb.stages as stages
        stages.compute_dev_score = lambda *_: stages.DevResult({"score": 0.0})  # half of the time
        sst_jax.train(f"{sys.argv[1]}/config.toml", sys.argv[1])
    """
    subprocess.run(
        [sys.executable, "-c", script, unmapped],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "4"},
        check=True,
    )
    for figure in "loss", "gradient_norm":
        four, one = (records(run, figure)["mapping", 50] for run in (unmapped, emb2emb))
        assert four == pytest.approx(one, rel=1e-3)
    four, one = (weights(run, "mapping")["moments"] for run in (unmapped, emb2emb))
    np.testing.assert_allclose(four["variance"], one["variance"], rtol=1e-3)
    assert not np.allclose(one["variance"], 1)  # They have followed the batches.


def test_bench_has_the_steps_of_each_method():
    unmodified = override(EMB2EMB, {"modified.batch_norm": False})
    check_bench(unmodified, "autoencoder", "latent-classifier", "mapping", "edit", "greedy")
    check_bench(FGIM, "edit")
