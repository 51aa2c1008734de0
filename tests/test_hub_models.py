"""Loading an export by hub name, and its model card."""

import ast
import json
import shlex
import socket
import threading
from pathlib import Path

import pytest
from fake_hub import COMMIT, REPOSITORY, FakeHub
from huggingface_hub import ModelCard, constants
from markdown_it import MarkdownIt
from msgspec.structs import replace

import sst_jax
from sst_jax import UserError
from sst_jax.exporter import _remove_pretrained_paths
from sst_jax.methods.llm.config import LlmConfig, RewritesConfig
from sst_jax.model_card import format_model_card
from sst_jax.model_names import BUILT_IN_MODELS, resolve_model
from sst_jax.store.identity import Identity, StageRecord
from sst_jax.store.record import Stage, read_record

RUN = Path(__file__).parent / "fixtures/format-2"


def read_files(directory):
    paths = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths}


def set_endpoint(monkeypatch, server_socket):
    endpoint = f"http://127.0.0.1:{server_socket.getsockname()[1]}"
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)


@pytest.fixture
def hub(no_downloads, monkeypatch, tmp_path):
    """A server with an export of `RUN`. The client has an empty cache, and sends no token."""
    monkeypatch.chdir(tmp_path)
    sst_jax.export(RUN, "export")
    with FakeHub(read_files(Path("export"))) as server:
        set_endpoint(monkeypatch, server.socket)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_hub_model_downloads_only_its_own_files_and_rewrites(hub, command):
    exported = dict(hub.files)
    hub.files |= dict.fromkeys(["README.md", ".gitattributes", "stages/generator/x.py"], b"edited")
    arguments = "--to", read_record(RUN).styles[-1], "The soup was cold."
    status, output, errors = command("transfer", "--model", REPOSITORY, *arguments)
    assert (status, output) == command("transfer", "--model", RUN, *arguments)[:2]
    assert status == 0 and f"{REPOSITORY}@{COMMIT[:8]}" in errors
    assert command("export", "--model", f"{REPOSITORY}@v1", "--out", "copy")[0] == 0
    assert read_files(Path("copy")) == exported
    assert not any(path.is_symlink() for path in Path("copy").rglob("*"))
    # The client creates an empty file without a GET request.
    expected = [name for name, content in exported.items() if content and name != "README.md"]
    assert sorted(hub.downloads) == sorted(expected)


@pytest.mark.parametrize("failure", ["offline", "timeout"])
def test_only_a_cached_model_loads_without_the_hub(hub, monkeypatch, failure):
    expected = resolve_model(REPOSITORY).directory
    with socket.create_server(("127.0.0.1", 0)) as unresponsive_socket:
        set_endpoint(monkeypatch, unresponsive_socket)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", failure == "offline")
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.05)
        for name in REPOSITORY, f"{REPOSITORY}@{COMMIT}":
            assert sst_jax.load(name).directory == expected
        with pytest.raises(UserError, match="neither a directory nor a cached hub model"):
            sst_jax.load("owner/other")


def test_local_paths_and_training_never_query_the_hub(hub):
    with pytest.raises(UserError, match="not a run directory"):
        sst_jax.train("tiny", "child", init_from=REPOSITORY)
    with pytest.raises(UserError, match="not a run directory"):
        sst_jax.load(Path(REPOSITORY))
    Path("owner").mkdir()
    for name in "runs/yelp", REPOSITORY:
        with pytest.raises(UserError, match=f"not a run directory.*hub model.*{name}@main"):
            sst_jax.load(name)
    assert resolve_model("sentiment").directory == BUILT_IN_MODELS["sentiment"]
    for name in "sentiment", REPOSITORY, f"{REPOSITORY}@v1":
        Path(name).mkdir()
        assert resolve_model(name).directory == Path(name).resolve()
    with pytest.raises(UserError, match="no trained weights"):
        sst_jax.export("llm", "copy")
    assert hub.request_count == 0
    assert resolve_model(f"{REPOSITORY}@main").is_downloaded


def test_a_missing_or_unrelated_repository_is_explained(hub):
    del hub.files["run.json"]
    for name, expected in {
        "owner/other": "neither a directory nor a hub model",
        f"{REPOSITORY}@v2": "no revision 'v2'",
        REPOSITORY: "not an sst-jax export",
    }.items():
        with pytest.raises(UserError, match=expected):
            sst_jax.load(name)


def test_a_downloaded_record_cannot_name_a_file_outside_the_snapshot(hub):
    record = json.loads(hub.files["run.json"])
    record["stages"]["generator"]["files"]["../../../outside"] = ""
    hub.files["run.json"] = json.dumps(record).encode()
    with pytest.raises(UserError, match="outside its stages"):
        sst_jax.load(REPOSITORY)
    assert sorted(hub.downloads) == ["config.toml", "run.json"]


def test_a_downloaded_config_cannot_name_a_local_corpus(hub, command):
    hub.files["config.toml"] = (RUN / "config.toml").read_bytes()
    assert b'data = "corpus"' in hub.files["config.toml"]
    assert "does not say where its corpus is" in command("evaluate", "--model", REPOSITORY)[2]


@pytest.mark.parametrize(
    ("pretrained", "revision", "expected"),
    [
        ("owner/base@v1", COMMIT, "owner/base"),
        ("private/base", "sha256:0", None),
        ("/private/base", None, None),
    ],
)
def test_the_card_names_a_base_model_only_from_the_hub(pretrained, revision, expected):
    config = LlmConfig(pretrained=pretrained, rewrites=RewritesConfig(pretrained="/private/large"))
    identity = Identity(1, {"pretrained": pretrained}, external={"revision": revision})
    stages = {"adapter": Stage(RUN, StageRecord("", identity, {}))}
    record = replace(read_record(RUN), stages={"adapter": stages["adapter"].record})
    config = _remove_pretrained_paths(config, record, stages)
    text = format_model_card(config, record)
    metadata = ModelCard(text).data
    assert (metadata.library_name, metadata.base_model) == ("sst-jax", expected)
    assert "llm" in metadata.tags and ("--pretrained" in text) == (expected is None)
    assert "private" not in f"{text} {config} {stages['adapter'].record}"


@pytest.mark.parametrize("style", ["-it's `$HOME` <b>*{x}*</b>", "a\n```\n# b: [c](d)"])
def test_style_names_stay_text_in_the_card(style):
    record = replace(read_record(RUN), styles=("plain", style))
    tokens = MarkdownIt().parse(ModelCard(format_model_card(LlmConfig(), record)).text)
    inline_tokens = [child for token in tokens for child in token.children or ()]
    assert {token.type for token in inline_tokens} == {"text", "code_inline"}
    assert style.replace("\n", r"\n") in [token.content for token in inline_tokens]
    shell, python = (token.content for token in tokens if token.type == "fence")
    expected = "STYLE" if "\n" in style else style
    assert shlex.split(shell)[-2] == f"--to={expected}"
    assert ast.parse(python).body[-1].value.keywords[0].value.value == expected
