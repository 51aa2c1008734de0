import json

import jax
import numpy as np
import pytest
from small_runs import CONFIG, contents, records

import sst_jax
from sst_jax import UserError
from sst_jax.store.record import get_stage_keys, read_record

TEXTS = ["The soup was cold.", "our waiter was rude ."]


def test_an_export_rewrites_alike_with_nothing_else_in_it(command, tiny_copy, model, tmp_path):
    config = tiny_copy / "config.toml"
    config.write_text(config.read_text().replace('"synthetic"', '"/home/private/corpus"'))
    assert command("export", "--model", tiny_copy, "--out", tmp_path / "out")[0] == 0
    files = contents(tmp_path / "out")
    assert {path.name for path in files} == {
        *("run.json", "config.toml", "README.md", "bpe.model", "conventions.json"),
        *("window", "style-marks", "weights.safetensors", "styles.json"),
    }
    assert not any(b"private" in content for content in files.values())
    exported = sst_jax.load(tmp_path / "out")
    assert exported.transfer(TEXTS, "positive") == model.transfer(TEXTS, "positive")
    status, _, said = command("evaluate", "--model", tmp_path / "out")
    assert status == 1 and "--data" in said


def test_a_half_export_is_smaller_and_no_stand_in_for_the_exact_stages(tiny_run, model, tmp_path):
    sst_jax.export(tiny_run, tmp_path, half=True)
    half, whole = (x / "stages/generator/weights.safetensors" for x in (tmp_path, tiny_run))
    assert half.stat().st_size < 0.55 * whole.stat().st_size
    assert sst_jax.load(tmp_path).transfer(TEXTS, "positive") == model.transfer(TEXTS, "positive")
    assert read_record(tmp_path).stages["generator"].key not in get_stage_keys(tiny_run)


def test_an_int8_export_keeps_each_weight_within_half_a_step(
    tiny_run, model, tmp_path, monkeypatch
):
    monkeypatch.setattr("sst_jax.store.weights._MIN_QUANTIZED_SIZE", 1)
    sst_jax.export(tiny_run, tmp_path / "int8", int8=True)
    sst_jax.export(tmp_path / "int8", tmp_path / "again", half=True)
    small, whole = (
        x / "stages/generator/weights.safetensors" for x in (tmp_path / "int8", tiny_run)
    )
    assert small.stat().st_size < 0.4 * whole.stat().st_size
    exported = sst_jax.load(tmp_path / "again")
    leaves = (jax.tree.leaves(x.params["generator"]) for x in (exported, model))
    for actual, expected in zip(*leaves, strict=True):
        np.testing.assert_allclose(actual, expected, atol=np.abs(expected).max() / 200)


def test_an_export_is_a_start_for_another_run_but_is_not_trained_in(unbroken, tmp_path):
    sst_jax.export(unbroken, out := tmp_path / "out")
    with pytest.raises(UserError, match="is an export"):
        sst_jax.train(CONFIG, out)
    sst_jax.train(CONFIG, tmp_path / "child", init_from=out)
    first = "reconstruction", 4
    assert records(tmp_path / "child", "loss")[first] < records(unbroken, "loss")[first]


def test_export_overwrites_nothing_and_needs_a_finished_run(copy, tmp_path):
    with pytest.raises(UserError, match="not empty"):
        sst_jax.export(copy, copy)
    (copy / "stages/generator/weights.safetensors").unlink()
    with pytest.raises(UserError, match="has not finished"):
        sst_jax.export(copy, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_failed_export_can_be_tried_again(unbroken, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("sst_jax.exporter.write_record", lambda *_: 1 / 0)
        sst_jax.export(unbroken, tmp_path)
    sst_jax.export(unbroken, tmp_path)
    assert sst_jax.load(tmp_path).styles == ("negative", "positive")


def test_a_record_cannot_name_files_outside_its_directory(copy, tmp_path):
    record = json.loads((copy / "run.json").read_text())
    record["stages"]["generator"]["files"]["../../config.toml"] = ""
    (copy / "run.json").write_text(json.dumps(record))
    with pytest.raises(UserError, match="damaged"):
        sst_jax.export(copy, tmp_path / "out")
