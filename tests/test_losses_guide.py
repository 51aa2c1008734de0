"""The code and the commands of docs/losses.md, as the page has them."""

import csv
import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from small_runs import records
from test_losses import MODELS

import sst_jax
from sst_jax.methods.style_loss.config import StyleLossConfig
from sst_jax.methods.style_loss.probe import probe_style_loss
from sst_jax.plugins import CLASSIFIERS, STYLE_LOSSES

pytestmark = pytest.mark.slow
PAGE = (Path(__file__).parent.parent / "docs/losses.md").read_text()


@pytest.fixture(autouse=True)
def isolate_imports(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    sys.modules.pop("my_losses", None)
    STYLE_LOSSES.entries.clear()
    CLASSIFIERS.entries.clear()


def get_code_blocks(heading, language):
    section = PAGE.partition(f"# {heading}\n")[2].partition("\n##")[0]
    return re.findall(rf"```{language}\n(.*?)```", section, re.DOTALL)


def test_the_guide_leads_from_a_loss_to_a_table_and_a_plot(tiny_run, command):
    heading = "From your own loss to a table"
    names = "my_losses.py", "hinge.toml", "compare.toml"
    for name, text in zip(names, get_code_blocks(heading, "(?:python|toml)"), strict=True):
        Path(name).write_text(text)
    shutil.copytree(tiny_run, "runs/tiny")
    for line in "".join(get_code_blocks(heading, "sh")).splitlines():
        status, _, errors = command(*shlex.split(line)[1:])
        assert status == 0, errors

    output_directory = Path("sweeps/hinge")
    rows = csv.DictReader((output_directory / "summary.csv").read_text().splitlines())
    labels = [row["label"] for row in rows]
    assert labels == ["No style loss", "Hinge, hinge.margin=1", "Hinge, hinge.margin=8"]
    assert "Hinge" in (output_directory / "summary.tex").read_text()
    assert (output_directory / "summary.pdf").read_bytes().startswith(b"%PDF")
    logs = [records(path.parent, "hinge") for path in output_directory.glob("runs/*/metrics.jsonl")]
    assert len({log["generator", 50] for log in logs if log}) == 4


def test_the_reward_example_has_a_gradient():
    exec(*get_code_blocks("A term with parameters", "python"), {})
    config = StyleLossConfig(terms={"brevity": {"weight": 1.0}})
    assert all(probe_style_loss(MODELS, config)["style_loss.terms.brevity"])


def test_the_classifier_example_trains_and_must_be_registered_to_load(command):
    exec(*get_code_blocks("Your own classifier", "python"), {})
    settings = {
        "classifier.architecture": "max-pool",
        "reconstruction.steps": 0,
        "generator.steps": 0,
    }
    model = sst_jax.train("tiny", "run", settings)
    assert model.classify(["The food was cold."]) == ["negative"]
    CLASSIFIERS.entries.clear()
    status, _, errors = command("transfer", "--model", "run", "--to", "positive", "cold")
    assert status == 1
    assert "sst_jax.register_classifier" in errors
