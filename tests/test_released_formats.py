"""Run directories as releases saved them. Never regenerate these: later releases must open them.

`format-1-methods` has a run of each method beside the config file that trained it. The runs of
`sst` and `emb2emb` were interrupted in their last stage, whose checkpoints hold frozen weights.
`fgim-checkpoints` is from the release's extension of the `fgim` run to 602 steps.
`expected.json` has what the release itself produced once it had finished them.
`format-2` is a finished run of the same `sst.toml`, with only its last checkpoint.
"""

import json
import shutil
from pathlib import Path

import pytest
from small_runs import contents, list_saved_steps, records

import sst_jax
from sst_jax import UserError, configure
from sst_jax.store.record import FORMAT, read_record

FIXTURES = Path(__file__).parent / "fixtures"
METHOD_RUNS = FIXTURES / "format-1-methods"
CORPUS = METHOD_RUNS / "corpus"
EXPECTED = json.loads((METHOD_RUNS / "expected.json").read_text())


def copy_run(source, tmp_path):
    return Path(shutil.copytree(source, tmp_path / "run"))


def train_method(method, directory, overrides=None, **options):
    return sst_jax.train(
        METHOD_RUNS / f"{method}.toml", directory, overrides, data=CORPUS, **options
    )


def assert_rewrites(model, expected):
    """The release could drop a sentence's final stop, which the text layer now keeps."""
    rewrites = [rewrite.removesuffix(".") + "." for rewrite in expected.values()]
    assert model.transfer(list(expected), "positive", "negative") == rewrites


def test_loading_rewrites_as_before_and_writes_nothing(tmp_path):
    run = copy_run(FIXTURES / "format-1", tmp_path)
    model = sst_jax.load(run)
    assert model.transfer("The soup was cold.", "positive") == "The soup was good."
    assert model.transfer("Our waiter was friendly.", "negative") == "Our waiter was careless."
    assert contents(run) == contents(FIXTURES / "format-1")


def test_a_run_keeps_its_stages_and_is_extended_from_its_checkpoint(tmp_path):
    run = copy_run(FIXTURES / "format-1", tmp_path)
    config, stages = sst_jax.load(run).config, contents(run / "stages")
    losses = records(run, "loss")
    sst_jax.train(config, run)
    assert contents(run / "stages") == stages
    steps = config.generator.steps
    sst_jax.train(config, run, {"generator.steps": steps + 2})
    assert list_saved_steps(run, "generator") == [steps, steps + 2]
    extended = records(run, "loss")
    assert extended.pop(("generator", steps + 2)) < 1.5 * losses["generator", steps]
    assert extended == losses


@pytest.mark.parametrize("method", ["fill", "fgim"])
def test_the_train_command_finds_a_format_1_run_finished(method, tmp_path):
    run = copy_run(METHOD_RUNS / method, tmp_path)
    assert_rewrites(train_method(method, run), EXPECTED[method]["rewrites"])
    assert contents(run / "stages") == contents(METHOD_RUNS / method / "stages")
    assert json.loads((run / "run.json").read_text())["format"] == FORMAT


@pytest.mark.parametrize("method", ["sst", "emb2emb"])
def test_the_train_command_resumes_a_format_1_checkpoint(method, tmp_path):
    run, last = copy_run(METHOD_RUNS / method, tmp_path), EXPECTED[method]["last_record"]
    assert_rewrites(train_method(method, run), EXPECTED[method]["rewrites"])
    losses = records(run, "loss")
    assert {stage for stage, _ in losses} == {last["stage"]}
    assert losses[last["stage"], last["step"]] == pytest.approx(last["loss"], rel=1e-3)


def test_a_format_1_checkpoint_of_an_autoencoder_is_readable(tmp_path):
    run = copy_run(METHOD_RUNS / "fgim", tmp_path)
    shutil.copytree(METHOD_RUNS / "fgim-checkpoints", run / "stages/autoencoder/checkpoints")
    train_method("fgim", run, {"autoencoder.steps": 602})
    assert not records(run, "loss")


def test_a_format_2_run_is_finished_and_its_checkpoint_is_readable(tmp_path):
    run, overrides = copy_run(FIXTURES / "format-2", tmp_path), {"generator.checkpoint_every": 8}
    (run / "stages/generator/weights.safetensors").unlink()
    assert_rewrites(train_method("sst", run, overrides), EXPECTED["sst"]["rewrites"])
    assert not records(run, "loss")
    assert read_record(run).stages == read_record(FIXTURES / "format-2").stages


def test_format_1_stages_are_reused(tmp_path):
    same_tokenizer = {"tokenizer.min_sentences": 1}
    train_method("fill", tmp_path, same_tokenizer, reuse=[METHOD_RUNS / "fill"])
    assert read_record(tmp_path).stages == read_record(METHOD_RUNS / "fill").stages


def test_a_changed_default_is_kept_and_a_changed_setting_is_refused(tmp_path, monkeypatch, command):
    run, preset = copy_run(METHOD_RUNS / "fgim", tmp_path), tmp_path / "fgim.toml"
    preset.write_text('method = "fgim"\nlatent.blur = 0.7')
    monkeypatch.setattr(configure, "_PRESET_DIRECTORY", tmp_path)
    monkeypatch.setitem(configure._FILES, "fgim", preset)
    arguments = "train", METHOD_RUNS / "fgim.toml", "--data", CORPUS, "--out", run
    for _format in 1, 2:
        status, _, stderr = command(*arguments, "--latent.blur", 0.7)
        assert status == 1 and "latent.blur is 0.3 there, not 0.7" in stderr
        status, _, stderr = command(*arguments)
        assert status == 0 and "latent.blur=0.3" in stderr
    assert contents(run / "stages") == contents(METHOD_RUNS / "fgim/stages")


def test_a_run_does_not_take_a_term_that_its_preset_has_gained(tmp_path, monkeypatch):
    run, preset = copy_run(FIXTURES / "format-2", tmp_path), tmp_path / "sst.toml"
    preset.write_text("style_loss.terms.content = { weight = 0.5, warmup_steps = 10 }")
    monkeypatch.setattr(configure, "_PRESET_DIRECTORY", tmp_path)
    monkeypatch.setitem(configure._FILES, "sst", preset)
    overrides = {"generator.checkpoint_every": 8}
    with pytest.raises(UserError, match=r"different run \(style_loss\.terms\.content\.weight"):
        train_method("sst", run, overrides | {"style_loss.terms.content.weight": 0.5})
    assert train_method("sst", run, overrides).config.style_loss.terms == {}


def test_a_setting_that_the_first_command_gave_is_no_default(tmp_path):
    with pytest.raises(UserError, match=r"model\.width is 16 there, not 128"):
        sst_jax.train("fgim", copy_run(METHOD_RUNS / "fgim", tmp_path), data=CORPUS)
