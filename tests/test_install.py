"""Differences between installations: git settings, platforms, Python versions and deprecations."""

import selectors
import shutil
import socket
import subprocess
import sys
import warnings
from pathlib import Path

import huggingface_hub
import pytest
from small_runs import contents

import sst_jax.data
from sst_jax.pretrained.hub import find_model

REPOSITORY = Path(__file__).parent.parent


@pytest.mark.skipif(
    not shutil.which("git") or not (REPOSITORY / ".git").exists(), reason="needs a git checkout"
)
def test_git_settings_of_windows_do_not_change_the_checked_out_files(tmp_path):
    settings = {
        "linux": ["-c", "core.symlinks=true", "-c", "core.autocrlf=false"],
        "windows": ["-c", "core.symlinks=false", "-c", "core.autocrlf=true"],
    }
    for name, options in settings.items():
        checkout = ["checkout-index", "--all", f"--prefix={tmp_path / name}/"]
        subprocess.run(["git", *options, *checkout], cwd=REPOSITORY, check=True)
    linux_files, windows_files = contents(tmp_path / "linux"), contents(tmp_path / "windows")
    assert Path("configs/tiny.toml") in windows_files
    assert [path for path in windows_files if windows_files[path] != linux_files.get(path)] == []


@pytest.mark.parametrize("arguments", ["yelp", "sst --data tfds:yelp_polarity_reviews"])
def test_a_tfds_source_without_tfds_names_python_3_14(command, monkeypatch, tmp_path, arguments):
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", None)
    for name in "tfds_storage", "li2018", "catalogue":
        monkeypatch.delitem(sys.modules, f"sst_jax.data.{name}", raising=False)
        monkeypatch.delattr(sst_jax.data, name, raising=False)
    status, stdout, stderr = command("train", *arguments.split(), "--out", tmp_path / "run")
    assert (status, stdout) == (1, "")
    assert "Python 3.14" in stderr
    assert not (tmp_path / "run").exists()


def test_a_deprecation_warning_is_an_error_in_tests_and_their_subprocesses():
    with pytest.raises(DeprecationWarning):
        warnings.warn("deprecated", DeprecationWarning, stacklevel=1)
    program = "import warnings; warnings.warn('deprecated', DeprecationWarning)"
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert process.returncode == 1
    assert "DeprecationWarning: deprecated" in process.stderr


@pytest.mark.parametrize("name", ["reviews.txt", "reviews.csv"])
def test_in_place_transfer_closes_the_input_before_replacing_it(
    command, monkeypatch, tmp_path, name
):
    """Windows cannot replace a file that is open."""
    path = tmp_path / name
    path.write_bytes(b"text\nthe food was cold .\n")
    opened_files, open_path, replace_path = [], Path.open, Path.replace

    def open_and_record(self, *args, **kwargs):
        opened_files.append(open_path(self, *args, **kwargs))
        return opened_files[-1]

    def replace_if_closed(self, target):
        assert [file.name for file in opened_files if not file.closed] == []
        return replace_path(self, target)

    monkeypatch.setattr(Path, "open", open_and_record)
    monkeypatch.setattr(Path, "replace", replace_if_closed)
    model_directory = REPOSITORY / "tests/fixtures/format-1"
    options = "--model", model_directory, "--to", "positive", "--input", path, "--output", path
    assert command("transfer", *options)[0] == 0
    assert b"cold" not in path.read_bytes()


def test_a_very_large_hub_timeout_does_not_overflow(monkeypatch, tmp_path):
    def download_snapshot(name, **options):
        """Wait for a socket with the configured timeout, as the hub's HTTP client does."""
        first, second = socket.socketpair()
        with first, second, selectors.DefaultSelector() as selector:
            selector.register(first, selectors.EVENT_WRITE)
            selector.select(huggingface_hub.constants.HF_HUB_ETAG_TIMEOUT)
        return tmp_path

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download_snapshot)
    assert find_model("owner/model")[0] == tmp_path
