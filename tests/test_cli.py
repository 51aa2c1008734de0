import json
import subprocess
import sys

import pytest
from small_runs import CONFIG


def test_transfer_gives_one_line_for_each_line(command, tiny_run, tmp_path):
    lines = ["the food was cold .", "", "!!!", "the\tsoup was cold .", "the soup\u2028was cold ."]
    (tmp_path / "in.txt").write_text("\r\n".join(lines), encoding="utf-8-sig")
    styles = "--from", "negative", "--to", "positive"
    status, out, _ = command(
        "transfer", "--model", tiny_run, *styles, "--input", tmp_path / "in.txt"
    )
    *rewrites, rest = out.split("\n")
    assert (status, rest) == (0, "") and "cold" not in out
    assert [r.rsplit(" ", 2)[0] for r in rewrites] == [line.rsplit(" ", 2)[0] for line in lines]


def test_a_new_process_reads_standard_input_without_the_training_libraries(model, tiny_run):
    arguments = ["-X", "importtime", "-m", "sst_jax", "transfer", "--model", tiny_run]
    process = subprocess.run(
        [sys.executable, *arguments, "--to", "positive", "--input", "-"],
        input="The soup was cold.\n",
        capture_output=True,
        text=True,
        check=True,
    )
    assert process.stdout == model.transfer("The soup was cold.", "positive") + "\n"
    assert not any(name in process.stderr for name in ("orbax", "optax", "sklearn", "sacrebleu"))


@pytest.mark.parametrize(
    "name", ["", "train", "train tiny", "transfer", "explain", "evaluate", "sweep", "bench", "plan"]
)
def test_help_does_not_import_jax(name):
    arguments = ["-X", "importtime", "-m", "sst_jax", *name.split(), "--help"]
    process = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, check=True
    )
    assert "usage" in process.stdout and " jax\n" not in process.stderr


def test_explain(command, tiny_run):
    status, out, _ = command("explain", "--model", tiny_run, "the food was cold .", "--beta", "0.6")
    assert status == 0 and all(
        part in out for part in ("importance", "the food was .", "style walk")
    )
    _, out, _ = command("explain", "--model", tiny_run, "--json", "the food was cold .")
    assert json.loads(out)["removals"][0]["word"] == "cold"


def test_evaluate_scores_a_run_on_its_own_corpus(command, tiny_run):
    status, out, _ = command("evaluate", "--model", tiny_run, "--json")
    (scores,) = json.loads(out)
    assert status == 0 and scores["acc_domain"] > 95 and scores["sentences"] == 200


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("transfer --model RUN --to postive text", "negative, positive"),
        ("transfer --model RUN --to positive", "--input"),
        ("transfer --model RUN --to positive --input missing.txt", "missing.txt"),
        ("transfer --model RUN --to positive --beta 2 text", "beta"),
        ("transfer --model missing --to positive text", "not a run directory"),
        ("explain --model RUN 😀", "known tokens"),
        ("train tiny", "--out"),
        ("train --out x", "preset"),
        ("train tinny --out x", "tiny"),
        ("train sst --out x", "--data"),
        ("train tiny --out x --data missing", "missing"),
        ("train tiny --out s3://bucket/run", "local"),
        ("train tiny --out x --generator.stepz 1", "stepz"),
        ("train tiny --out x --deletion.alpha 2", "deletion.alpha"),
        ("train tiny --out x --model.heads 5", "heads"),
        ("train tiny --out x --init-from missing", "not a run directory"),
        ("train tiny --out RUN --seed 5", "seed is 0 there"),
        ("plan tiny --device h1000", "h100"),
        ("plan tiny --devices 2", "--device"),
        ("plan tiny --device h100 --devices 0", "--devices"),
        ("plan tiny --out x", "--out"),
        ("bench --lengths 1", "--lengths"),
        ("bench --plot x.doc", "--plot"),
        ("bench --config RUN --lengths 500", "no sentence"),
        ("bench --config tiny --tasks greedy --micro-batches 2", "--micro-batches does not apply"),
        ("frobnicate", "transfer"),
    ],
)
def test_invalid_arguments_give_an_error_and_create_no_files(
    command, tiny_run, tmp_path, monkeypatch, arguments, expected
):
    monkeypatch.chdir(tmp_path)
    status, out, err = command(*(tiny_run if a == "RUN" else a for a in arguments.split()))
    assert status != 0 and out == "" and expected in err
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_bench_reports_plots_and_profiles(tmp_path):
    # The other training tasks have the same workload as these two, and each compiles for seconds.
    small = "--tasks classifier sampled deletion greedy rewrite"
    small += " --batch-sizes 8 --lengths 8 --repeats 2 --devices 2 --json"
    files = "--plot", tmp_path / "rates.png", "--profile", tmp_path / "traces"
    arguments = ["-m", "sst_jax", "bench", "--config", CONFIG, *small.split(), *files]
    process = subprocess.run(
        [sys.executable, *arguments],
        capture_output=True,
        check=True,
    )
    results = {result["task"]: result for result in json.loads(process.stdout)}
    assert len(results) == 5 == len(list(tmp_path.glob("traces/*/plugins/profile/*/*.pb")))
    assert (results["classifier"]["devices"], results["greedy"]["devices"]) == (2, 1)
    assert results["classifier"]["simulated"] and not results["greedy"]["simulated"]
    assert b"simulated" in process.stderr and b"--devices does not apply to" in process.stderr
    for r in results.values():
        assert 0 < r["slowest"] <= r["sentences_per_second"] <= r["fastest"]
        assert r["tokens_per_second"] == pytest.approx(7 * r["sentences_per_second"])
        assert 0 <= r["padding"] <= 1 / 8 and r["memory_mb"] > 0 and r["compile_seconds"] > 0
    assert (tmp_path / "rates.png").read_bytes().startswith(b"\x89PNG")
