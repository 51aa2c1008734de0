"""The TFDS builder, against a mock download server on the loopback interface."""

import dataclasses
import http.server
import importlib
import threading
from pathlib import Path

import pytest

from sst_jax.data import download
from sst_jax.data.sources import load_corpus
from sst_jax.errors import UserError

tfds = pytest.importorskip("tensorflow_datasets")
li2018 = importlib.import_module("sst_jax.data.li2018")

PINNED_IDS = li2018.BLOB_IDS  # before the server fixture replaces them
# The train split spans several batches of the Parquet writer, which hold 100 records each.
FILES = {
    "sentiment.train.0": "".join(f"dish {i % 425} was cold .\n" for i in range(430)),
    "sentiment.train.1": "".join(f"café {i} was lovely .\n" for i in range(20)),
    "sentiment.dev.0": "slow service .\n",
    "sentiment.dev.1": "quick service .\n",
    "sentiment.test.0": "bad soup .\n\nrude staff .\n",
    "sentiment.test.1": "nice bar .\n",
    "reference.0": "rude staff .\tKind staff.\nbad soup .\tGood soup.\n",
    "reference.1": "nice bar .\tUgly bar.\n",
}


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        name = Path(self.path).name
        content = self.server.files[name]
        failure_mode = self.server.failure_mode if name == "sentiment.train.1" else None
        if failure_mode == "missing":
            self.send_error(404)
        elif failure_mode != "disconnect":
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(
                {"changed": content.upper(), "truncated": content[:9]}.get(failure_mode, content)
            )

    def log_message(self, *args):
        """Keep requests out of standard error, which the tests read."""


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Autouse, so that no test can reach the real address or the user's TFDS directory."""
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.failure_mode = [], None
        server.files = {name: text.encode() for name, text in FILES.items()}
        ids = {name: download.compute_blob_id(content) for name, content in server.files.items()}
        monkeypatch.setattr(li2018, "BASE_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setattr(li2018, "BLOB_IDS", dict.fromkeys(li2018.BLOB_IDS, ids))
        # TFDS reads this variable both at import and later.
        monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
        monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "tfds"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def directory(tmp_path):
    directory = tmp_path / "corpus"
    directory.mkdir()
    for name, text in FILES.items():
        (directory / name).write_text(text, encoding="utf-8")
    return directory


def test_blob_id_matches_git():
    assert download.compute_blob_id(b"hello\n") == "ce013625030ba8dba906f756967f9e9ca394464a"


@pytest.mark.usefixtures("tfds_format")
@pytest.mark.parametrize(
    ("name", "upstream", "styles"),
    [
        ("yelp", "yelp", ("negative", "positive")),
        ("amazon", "amazon", ("negative", "positive")),
        ("captions", "imagecaption", ("humorous", "romantic")),
    ],
)
def test_a_download_equals_the_directory_and_is_cached(server, directory, name, upstream, styles):
    expected = dataclasses.replace(load_corpus(str(directory)), styles=styles)
    for _ in range(2):
        assert load_corpus(f"tfds:li2018/{name}", ["negative", "positive"]) == expected
    assert sorted(server.requests) == sorted(f"/{upstream}/{file}" for file in FILES)


def test_progress_goes_to_standard_error(capfd):
    load_corpus("tfds:li2018/yelp")
    captured = capfd.readouterr()
    assert captured.out == ""
    assert "sentiment.train.0" in captured.err


@pytest.mark.parametrize(
    ("failure_mode", "message"),
    [
        ("missing", r"cannot download .*sentiment\.train\.1: HTTP Error 404"),
        ("disconnect", r"cannot download .*sentiment\.train\.1"),
        ("truncated", r"cannot download .*sentiment\.train\.1"),
        ("changed", r"sentiment\.train\.1 is corrupt"),
    ],
)
def test_a_failed_download_raises_user_error_and_can_be_retried(
    server, directory, failure_mode, message
):
    server.failure_mode = failure_mode
    with pytest.raises(UserError, match=message):
        load_corpus("tfds:li2018/yelp")
    server.failure_mode = None
    assert load_corpus("tfds:li2018/yelp") == load_corpus(str(directory))


def test_a_local_build_is_cached_separately_from_the_download(server, directory):
    official = load_corpus(str(directory))
    (directory / "sentiment.train.0").write_text("my own text .\n")
    assert load_corpus(f"tfds:li2018/yelp@{directory}") == load_corpus(str(directory))
    assert not server.requests
    assert load_corpus("tfds:li2018/yelp") == official
    assert load_corpus(f"tfds:li2018/yelp@{directory}") != official


def test_a_local_build_is_invalidated_when_its_files_change(directory):
    before = load_corpus(f"tfds:li2018/yelp@{directory}")
    for path in directory.iterdir():
        if "train" not in path.name:
            path.unlink()
    after = load_corpus(f"tfds:li2018/yelp@{directory}")
    assert after == load_corpus(str(directory)) != before
    assert after.dev and not after.test


@pytest.mark.usefixtures("tfds_format")
def test_tfds_itself_can_build_and_read_it():
    records = tfds.data_source("li2018/captions", split="dev")
    actual = {(row["text"], row["style"]) for row in records}
    assert actual == {(b"slow service .", 0), (b"quick service .", 1)}


def test_a_corrupt_build_raises_user_error(tmp_path, tfds_format):
    load_corpus("tfds:li2018/yelp")
    (shard,) = (tmp_path / "tfds").rglob(f"*train.{tfds_format}*")
    shard.write_bytes(shard.read_bytes()[:100])
    with pytest.raises(UserError, match="is corrupt; delete it"):
        load_corpus("tfds:li2018/yelp")
    shard.unlink()
    with pytest.raises(UserError, match="is corrupt; delete it"):
        load_corpus("tfds:li2018/yelp")


def test_an_array_record_cache_is_rebuilt_without_array_record(server, request):
    pytest.importorskip("array_record")
    expected = load_corpus("tfds:li2018/yelp")
    request.getfixturevalue("without_array_record")
    for _ in range(2):
        assert load_corpus("tfds:li2018/yelp") == expected
    assert len(server.requests) == 2 * len(FILES)


@pytest.mark.parametrize("name", ["sentiment.train.1", "sentiment.dev.1"])
def test_gbk_bytes_are_transcoded_only_in_a_pinned_file(server, directory, name):
    content = server.files[name] = server.files[name] + "café".encode() + b"\xa3\xac a dog .\n"
    (directory / name).write_bytes(content.replace(b"\xa3\xac", "，".encode()))
    expected = load_corpus(str(directory), ["humorous", "romantic"])

    (directory / name).write_bytes(content)
    with pytest.raises(UserError, match=rf"{name}, line \d+: invalid UTF-8"):
        load_corpus(f"tfds:li2018/captions@{directory}")

    li2018.BLOB_IDS["imagecaption"][name] = download.compute_blob_id(content)
    assert load_corpus("tfds:li2018/captions") == expected
    for line_ending in b"\n", b"\r\n":
        (directory / name).write_bytes(content.replace(b"\n", line_ending))
        assert load_corpus(f"tfds:li2018/captions@{directory}") == expected


def test_invalid_sources_raise_user_error(directory):
    with pytest.raises(UserError, match=r"unknown TFDS corpus 'imdb'.*li2018/yelp"):
        load_corpus("tfds:imdb")
    with pytest.raises(UserError, match=r"cannot read .*absent"):
        load_corpus(f"tfds:li2018/yelp@{directory / 'absent'}")
    (directory / "sentiment.train.2").write_text("a third style .\n")
    with pytest.raises(UserError, match="needs 0 and 1"):
        load_corpus(f"tfds:li2018/yelp@{directory}")


@pytest.mark.real
@pytest.mark.parametrize("name", ["yelp", "amazon"])
def test_pinned_checksums_match_the_published_files(real, name):
    # Train files are left out: a local copy may hold only a part of the published ones.
    pinned = {file: blob for file, blob in PINNED_IDS[name].items() if "train" not in file}
    actual = {
        file: download.compute_blob_id((real / "data" / name / file).read_bytes())
        for file in pinned
    }
    assert len(actual) == 6
    assert actual == pinned
