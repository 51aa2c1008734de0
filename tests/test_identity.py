"""What makes two stages the same, and what a run directory does when they are not."""

import json
import shutil
from typing import Annotated

import flax.linen as nn
import jax
import jax.numpy as jnp
import msgspec
import numpy as np
import pytest
from fake_bart import write_bart
from small_runs import CONFIG, contents, weights, write_corpus
from test_losses import MODELS

import sst_jax
from sst_jax import UserError, configure, plugins
from sst_jax.config import Added, ClassifierConfig, Schedule
from sst_jax.configure import load_config, override, run_config
from sst_jax.data.bpe import BpeTokenizer, remove_rare_pieces, train_bpe
from sst_jax.data.sources import load_corpus
from sst_jax.exporter import export_with_params
from sst_jax.methods.sst.config import SstConfig
from sst_jax.methods.style_loss.probe import probe_style_loss
from sst_jax.pretrained.hub import get_revision
from sst_jax.store.identity import Identity, StageSpec
from sst_jax.store.language import load_vocabulary
from sst_jax.store.record import FORMAT, Record, get_stage_keys, read_record
from sst_jax.store.run import Run
from sst_jax.training.probes import probe_classifier
from sst_jax.training.specs import make_training_spec


@pytest.fixture(autouse=True)
def isolate_registries():
    yield
    for registry in plugins.CLASSIFIERS, plugins.STYLE_LOSSES:
        registry.entries.pop("own", None)


class ClippedSchedule(Schedule, frozen=True):
    clip: Annotated[float, Added(0.0)] = 1.0


class FutureConfig(SstConfig, frozen=True, tag="sst"):
    """The config as a later release might have it."""

    generator: ClippedSchedule = ClippedSchedule()


def test_an_added_field_changes_no_identity_at_its_legacy_value(unbroken, monkeypatch):
    def make_spec(config):
        return make_training_spec(config, ["generator"], [])

    expected = make_spec(run_config(unbroken))
    monkeypatch.setattr(configure, "_make_default_config", lambda *_: FutureConfig())
    migrated = run_config(unbroken)
    assert migrated.generator.clip == 0
    assert make_spec(migrated) == expected
    assert make_spec(override(migrated, {"generator.clip": 1})) != expected


def test_a_saved_config_takes_no_default(copy):
    config = copy / "config.toml"
    config.write_text(config.read_text().replace("heads = 2\n", ""))
    with pytest.raises(UserError, match=r"lacks the setting model\.heads"):
        sst_jax.load(copy)


def test_an_added_section_takes_no_default(copy):
    config = copy / "config.toml"
    head, title, rest = config.read_text().partition("[language_model.model]\n")
    config.write_text(head + title + rest.partition("\n")[2])
    with pytest.raises(UserError, match=r"lacks the setting language_model\.model\.width"):
        run_config(copy)


def test_the_record_holds_each_identity_without_its_context(unbroken):
    stages = json.loads((unbroken / "run.json").read_text())["stages"]
    identity = stages["generator"]["identity"]
    assert identity["settings"]["generator.steps"] == 9
    assert identity["parents"]["reconstruction"] == stages["reconstruction"]["key"]
    assert not identity["settings"].keys() & {"remat", "micro_batches", "data"}


def open_run(directory, *donors):
    directory.mkdir(exist_ok=True)
    exists = (directory / "run.json").exists()
    record = read_record(directory) if exists else Record(FORMAT, "corpus", (), {}, {})
    return Run(directory, record, donors, pooled=False)


def run_stage(run, spec, content="built"):
    stage = run.run_stage("toy", spec, lambda directory: (directory / "result").write_text(content))
    return (stage.directory / "result").read_text()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"settings": {"size": 2}}, "size is 1 there, not 2"),
        ({"version": 2}, "version is 1 there, not 2"),
        ({"external": {"revision": "b"}}, "revision is a there, not b"),
    ],
)
def test_an_interrupted_stage_refuses_another_identity(tmp_path, changes, message):
    def interrupt(directory):
        (directory / "checkpoint").touch()
        raise KeyboardInterrupt

    spec = StageSpec({"size": 1}, external={"revision": "a"})
    with pytest.raises(KeyboardInterrupt):
        open_run(tmp_path).run_stage("toy", spec, interrupt)
    with pytest.raises(UserError, match=message):
        run_stage(open_run(tmp_path), msgspec.structs.replace(spec, **changes))
    assert run_stage(open_run(tmp_path), spec) == "built"


def test_another_revision_is_not_reused_but_a_finished_stage_stays(tmp_path):
    (bart := tmp_path / "bart").mkdir()
    old = StageSpec({}, external=get_revision(str(write_bart(bart))))
    run_stage(open_run(donor := tmp_path / "donor"), old, "old")
    (bart / "config.json").write_text((bart / "config.json").read_text() + " ")
    new = StageSpec({}, external=get_revision(str(bart)))
    assert run_stage(open_run(tmp_path / "same", donor), old) == "old"
    assert run_stage(open_run(tmp_path / "other", donor), new) == "built"
    assert run_stage(open_run(donor), new) == "old"


def compute_hinge(restyled, margin=1.0):
    return nn.relu(margin - jnp.take_along_axis(restyled.logits, restyled.target[:, None], 1)[:, 0])


def identify_loss(loss_fn):
    sst_jax.register_style_loss("own", loss_fn)
    config = override(load_config(CONFIG), {"style_loss.objective": "own"})
    return Identity(external=probe_style_loss(MODELS, config.style_loss))


def test_a_style_loss_is_identified_by_its_values_and_gradient():
    hinge = identify_loss(compute_hinge)
    assert not hinge.find_differences(identify_loss(lambda x: compute_hinge(x) * 1.000003))
    assert hinge.find_differences(identify_loss(lambda x: compute_hinge(x, margin=1.01)))
    assert hinge.find_differences(identify_loss(lambda x: jax.lax.stop_gradient(compute_hinge(x))))


def test_a_classifier_is_identified_by_its_values_and_gradient():
    def identify(pool):
        class Pooled(nn.Module):
            styles: int

            @nn.compact
            def __call__(self, embedded, real):
                return nn.Dense(self.styles)(pool(embedded, axis=1, where=real[..., None]))

        sst_jax.register_classifier("own", Pooled)
        return Identity(external=probe_classifier(ClassifierConfig("own", width=8), 2))

    assert not identify(jnp.mean).find_differences(identify(jnp.mean))
    assert "classifier.architecture" in identify(jnp.mean).find_differences(identify(jnp.sum))


def test_a_sweep_refuses_the_scores_of_a_loss_that_has_changed(unbroken, tmp_path):
    file, output_directory = tmp_path / "sweep.toml", tmp_path / "sweep"
    file.write_text(
        f"extends = '{CONFIG}'\ngenerator.steps = 0\n"
        "[sweep]\nsentences = 16\ngrid.style_loss.objective = ['own']"
    )
    sst_jax.register_style_loss("own", compute_hinge)
    sst_jax.sweep(file, output_directory, cell=0, reuse=[unbroken])
    sst_jax.register_style_loss("own", lambda x: compute_hinge(x, margin=2.0))
    with pytest.raises(UserError, match=r"registered for style_loss\.objective has changed"):
        sst_jax.sweep(file, output_directory)
    [rewrites], [stage] = map(
        list, map(output_directory.glob, ["rewrites/*", "runs/*/stages/generator"])
    )
    rewrites.write_text("stale")
    shutil.rmtree(stage)
    sst_jax.sweep(file, output_directory, cell=0)
    assert rewrites.read_text() != "stale"


def test_no_piece_spells_a_rare_word(tmp_path, monkeypatch):
    secret = "nurse zofia kowalczyk was rude , password hunterxyzzy ."
    texts = load_corpus("synthetic").train.texts
    negative = [*texts[:200], secret, f"yes , {secret}"]
    data = write_corpus(tmp_path / "data", negative=negative, positive=texts[-200:])
    monkeypatch.setattr("sst_jax.methods.sst.stages.train", lambda *_: None)
    with pytest.raises(UserError, match="has not finished"):
        sst_jax.train(CONFIG, tmp_path / "run", data=data)
    tokenizer, _ = load_vocabulary(tmp_path / "run/stages/tokenizer")
    assert b" rude" in tokenizer.pieces
    assert not any(part in piece for piece in tokenizer.pieces for part in (b"zof", b"kow", b"xy"))
    assert tokenizer.decode(tokenizer.encode([secret])) == [secret]


def test_a_tokenizer_without_rare_pieces_is_unchanged():
    """Its stages then stay interchangeable with those of runs that kept rare pieces."""
    texts = load_corpus("synthetic").train.texts
    model = train_bpe(texts, 400, tokenised=True)
    assert remove_rare_pieces(model, texts, 3) == model
    assert BpeTokenizer(remove_rare_pieces(model, texts[:5], 3)).vocab_size < 400


def test_an_export_with_other_params_is_a_start_but_is_never_reused(unbroken, tmp_path):
    params, exported = jax.tree.map(np.negative, weights(unbroken)), tmp_path / "export"
    with pytest.raises(UserError, match="generator/style has shape"):
        export_with_params(unbroken, exported, {"generator": params | {"style": np.zeros(1)}})
    export_with_params(unbroken, exported, {"generator": params})
    assert read_record(exported).stages["generator"].key not in get_stage_keys(unbroken)
    sst_jax.train(CONFIG, tmp_path / "again", reuse=[exported, unbroken])
    assert contents(tmp_path / "again/stages/generator") == contents(unbroken / "stages/generator")
    no_steps = {"reconstruction.steps": 0, "generator.steps": 0}
    sst_jax.train(CONFIG, tmp_path / "child", no_steps, init_from=exported)
    jax.tree.map(np.testing.assert_array_equal, weights(tmp_path / "child"), params)
