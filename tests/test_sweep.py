import json
import re
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import sst_jax
from sst_jax.configure import SWEEPS, load_config
from sst_jax.errors import UserError
from sst_jax.evaluation.systems import run_model
from sst_jax.store.weights import load_weights
from sst_jax.sweeps import directory as sweep_directory
from sst_jax.sweeps.plan import load_plan

pytestmark = pytest.mark.slow

GRID = """
extends = "tiny"
generator.steps = 10
style_loss.weight = 0.0
[sweep]
sentences = 40
every.generator_seed = [0, 1]
grid.transfer.beta = [0.0, 1.0]
"""


def sweep_file(directory, text):
    (directory / "sweep.toml").write_text(text)
    return directory / "sweep.toml"


def trained_stages(run):
    path = run / "metrics.jsonl"
    return {json.loads(line)["stage"] for line in path.read_text().splitlines()}


@pytest.fixture(scope="module")
def swept(tmp_path_factory, tiny_run):
    directory = tmp_path_factory.mktemp("sweep")
    file = sweep_file(directory, GRID)
    assert sst_jax.sweep(file, directory / "out", cell=0, reuse=[tiny_run]) is None
    return file, directory / "out", sst_jax.sweep(file, directory / "out")


def test_cells_share_all_that_they_can(swept):
    runs = [run for run in (swept[1] / "runs").iterdir() if run.name[0] != "."]
    assert [trained_stages(run) for run in runs] == [{"generator"}] * 2
    first, second = (load_weights(run / "stages/generator")["tokens"] for run in runs)
    assert not np.array_equal(first, second)
    assert len(list((swept[1] / "rewrites").iterdir())) == 4


def test_seeds_are_pooled_into_a_mean_and_a_spread(swept):
    _, out, summary = swept
    bold, _ = json.loads((out / "summary.json").read_text())
    assert [row.settings for row in summary.rows] == [{"transfer.beta": 0}, {"transfer.beta": 1}]
    assert len({tuple(row.outcomes[0].scores.system.outputs) for row in summary.rows}) == 2
    figures = [cell["self_bleu"] for cell in bold["cells"]]
    assert bold["mean"]["self_bleu"] == pytest.approx(statistics.mean(figures))
    assert bold["spread"]["self_bleu"] == pytest.approx(statistics.stdev(figures))
    assert (out / "summary.png").read_bytes().startswith(b"\x89PNG")


def test_the_summary_has_every_format_a_paired_test_and_the_training_time(swept):
    _, out, summary = swept
    suffixes = {path.suffix for path in out.glob("summary.*")}
    assert suffixes == {".csv", ".json", ".md", ".tex", ".pdf", ".svg", ".png"}
    baseline, row = summary.rows
    assert (row.label, row.baseline) == ("transfer.beta=1", "transfer.beta=0")
    differences = {name: difference.value for name, difference in row.differences.items()}
    assert differences == pytest.approx(
        {n: row.mean[n] - baseline.mean[n] for n in summary.metrics}
    )
    low, high = row.interval["self_bleu"]
    assert low < row.mean["self_bleu"] < high
    assert row.training_seconds == baseline.training_seconds > 0


def test_evaluate_names_rewrites_and_runs_by_their_labels(swept, command):
    _, out, summary = swept
    outcome = summary.rows[1].outcomes[1]
    flags = "--model", out / outcome.run, "--metrics", "basic", "--json"
    names = [
        s["system"] for s in json.loads(command("evaluate", out / outcome.rewrites, *flags)[1])
    ]
    assert names == ["transfer.beta=1, generator_seed=1", "generator_seed=1"]


def test_a_sweep_goes_on_where_it_stopped(swept, tmp_path, command):
    file, out = swept[0], Path(shutil.copytree(swept[1], tmp_path / "moved"))
    (out / swept[2].rows[1].outcomes[1].rewrites).unlink()
    status, table, progress = command("sweep", file, "--out", out)
    assert (status, re.findall(r"Cell \d", progress)) == (0, ["Cell 3"])
    assert "generator 10/10" not in progress
    assert table.count("±") > 2
    assert (out / "summary.json").read_text() == (swept[1] / "summary.json").read_text()


def test_a_cell_that_diverges_leaves_the_others(swept, tmp_path, command):
    out = Path(shutil.copytree(swept[1], tmp_path / "moved"))
    file = sweep_file(
        tmp_path, GRID.replace("generator_seed = [0, 1]", "generator.learning_rate = [1e4, 3e-3]")
    )
    status, table, err = command("sweep", file, "--out", out, "--json")
    assert status == 1
    assert "failed and are left out: 0, 1" in err
    assert [row["mean"] for row in json.loads(table)] == [
        {name: own.value for name, own in row.outcomes[0].scores.figures.items()}
        for row in swept[2].rows
    ]


def copy_unfinished_sweep(swept, tmp_path, cell_indices):
    """Return a copy of the finished sweep in which the cells `cell_indices` have no rewrites."""
    directory = Path(shutil.copytree(swept[1], tmp_path / "copy"))
    paths = [
        directory / swept[2].rows[index % 2].outcomes[index // 2].rewrites for index in cell_indices
    ]
    for path in paths:
        path.unlink()
    return directory, paths


@pytest.mark.parametrize(
    "error", [jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory"), MemoryError()]
)
def test_a_cell_that_runs_out_of_memory_leaves_the_others(
    swept, tmp_path, command, monkeypatch, error
):
    directory, paths = copy_unfinished_sweep(swept, tmp_path, [1, 2])

    def run_model_or_fail(*arguments, **options):
        if options["beta"] == 1:
            raise error
        return run_model(*arguments, **options)

    monkeypatch.setattr(sweep_directory, "run_model", run_model_or_fail)
    status, table, stderr = command("sweep", swept[0], "--out", directory)
    assert status == 1 and "left out: 1\n" in stderr
    assert f"Cell 1 failed: {type(error).__name__}" in table
    assert [path.exists() for path in paths] == [False, True]
    assert "cell 1 failed" in command("sweep", swept[0], "--out", directory, "--cell", 1)[2]


def test_a_cell_that_kills_the_process_goes_last_and_is_then_skipped(swept, tmp_path, command):
    directory, paths = copy_unfinished_sweep(swept, tmp_path, [1, 2])
    marker = directory / f".attempts-{paths[0].stem}"
    marker.write_bytes(b"..")
    status, table, _ = command("sweep", swept[0], "--out", directory)
    assert status == 1 and "Cell 1 failed: the process was killed in 2 attempts" in table
    paths[1].unlink()
    marker.write_bytes(b".")
    status, _, progress = command("sweep", swept[0], "--out", directory)
    assert (status, re.findall(r"Cell \d", progress)) == (0, ["Cell 2", "Cell 1"])
    assert not marker.exists()


def test_a_read_only_summary_is_not_replaced(swept, tmp_path):
    directory, _ = copy_unfinished_sweep(swept, tmp_path, [])
    (directory / "summary.png").chmod(0o444)
    with pytest.raises(UserError, match="read-only"):
        sst_jax.sweep(swept[0], directory)


def test_jobs_of_an_array_build_a_shared_stage_once(tiny_run, tmp_path):
    text = GRID.replace("generator.steps = 10", "generator.steps = 0\ndeletion.beta = 0.6")
    file = sweep_file(tmp_path, text.replace("[sweep]", "reconstruction.steps = 0\n[sweep]"))
    arguments = [sys.executable, "-m", "sst_jax", "sweep", file, "--out", tmp_path / "out"]
    jobs = [
        subprocess.Popen([*arguments, "--reuse", tiny_run, "--cell", cell], stderr=subprocess.PIPE)
        for cell in "02"
    ]
    progress = b"".join(job.communicate()[1] for job in jobs)
    assert [job.returncode for job in jobs] == [0, 0], progress
    assert progress.count(b"deletion: scoring") == 1


def test_the_shipped_sweeps():
    plans = {name: load_plan(name, {}).cells for name in SWEEPS}
    runs = {name: len({cell.trained_as for cell in cells}) for name, cells in plans.items()}
    assert runs == {
        "ablate-emb2emb": 8,
        "ablate-rollout": 9,
        "ablate-style-loss": 24,
        "ablate-terms": 36,
        "alpha-beta": 1,
        "llm-style-loss": 6,
    }
    flagged = load_plan("alpha-beta", {"transfer.style_weight": 1.0}).cells[0]
    assert flagged.trained_as == load_config("yelp-baseline") != flagged.config
    with pytest.raises(UserError, match="run it with sst-jax sweep"):
        load_config("alpha-beta")


def test_cells_can_be_listed_without_jax(tmp_path):
    code = "import sys, sst_jax.cli; sst_jax.cli.main(); assert 'jax' not in sys.modules"
    arguments = [sys.executable, "-c", code, "sweep", sweep_file(tmp_path, GRID), "--list"]
    lines = subprocess.check_output(arguments, text=True).splitlines()
    assert (len(lines), lines[2]) == (4, "2 transfer.beta=0.0 generator_seed=1")


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ('extends = "tiny"', [], "needs a [[sweep.grid]]"),
        (GRID + "grid.seed = 3", [], "seed needs a list"),
        (GRID + "grid.seed = []", [], "seed needs a list"),
        (GRID + "grid.sede = [1]", [], "unknown setting 'sede'"),
        (GRID + "grid.transfer.alpha = [0.5, 2]", [], "transfer.alpha"),
        (GRID + "grid.transfer.fluency_weight = [0, 1]", [], "in this file outside [sweep]"),
        (GRID + "grid.generator_seed = [1]", [], "generator_seed is set twice"),
        (GRID + "every.transfer = [{beta = 0.5}]", [], "transfer.beta is set twice"),
        (GRID + 'grid.style_loss.objective = ["cross-entropy", "hinj"]', [], "'hinj'"),
        (GRID, ["--sweep.evaluation.judge", "tf/d/if"], "neither a directory nor a hub model"),
        (GRID + 'splitt = "dev"', [], "unknown setting 'splitt'"),
        (GRID, ["--sweep.baseline", "beta=0"], "'transfer.beta=0', 'transfer.beta=1'"),
        (GRID + 'grid.label = ["a"]', [], "label is one string"),
        (GRID, ["--cell", "4"], "cells 0 to 3"),
        (GRID, ["--generator-seed", "0"], "set by every cell"),
        (GRID, ["--sweep.evaluation.metrics", "rouge"], "unknown metric"),
        (GRID, ["--data", "nowhere"], "does not exist"),
    ],
)
def test_a_mistake_is_named_before_anything_trains(tmp_path, command, text, flags, message):
    status, _, err = command("sweep", sweep_file(tmp_path, text), "--out", tmp_path / "out", *flags)
    assert status == 1
    assert message in err
    assert not (tmp_path / "out").exists()


def test_a_directory_of_other_files_is_refused(tmp_path):
    with pytest.raises(UserError, match="is not a sweep"):
        sst_jax.sweep(sweep_file(tmp_path, GRID), tmp_path)
