"""Datasets from the TFDS catalogue, built from local files in place of their downloads."""

import socket

import numpy as np
import pytest

from sst_jax.config import TableConfig
from sst_jax.data.sources import load_corpus
from sst_jax.errors import UserError

tfds = pytest.importorskip("tensorflow_datasets")

POLARITY = TableConfig(styles=("negative=1", "positive=2"))


class Remarks(tfds.core.GeneratorBasedBuilder):
    """Structured like the GLUE datasets, whose test labels are withheld."""

    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        tone = tfds.features.ClassLabel(names=["Cold", "Warm"])
        features = {"sentence": tfds.features.Text(), "tone": tone, "idx": np.int32}
        return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager):
        splits = ("train", "validation", "test", "unsupervised")
        return {split: self._generate_examples(split) for split in splits}

    def _generate_examples(self, split):
        for i in range(4):
            yield (
                i,
                {"sentence": f"{split} {i}", "tone": -1 if split == "test" else i % 2, "idx": i},
            )


@pytest.fixture(autouse=True)
def archive(monkeypatch, tmp_path):
    """Autouse, so that no test can reach the network or the user's TFDS directory."""
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr(tfds.core.constants, "DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("looked up a host"))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("opened a connection"))
    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", lambda *_: tmp_path)
    (directory := tmp_path / "yelp_review_polarity_csv").mkdir()
    return directory


@pytest.mark.usefixtures("tfds_format")
def test_the_builtin_yelp_builder(archive, capfd):
    review = r'"{label}","Soup {i} was \""hot\"".\n\nTable {i} was ours."' + "\n"
    for split, numbers in {"train": range(20), "test": range(20, 22)}.items():
        rows = (review.format(label=i % 2 + 1, i=i) for i in numbers)
        (archive / f"{split}.csv").write_text("".join(rows))
    corpus = load_corpus("tfds:yelp_polarity_reviews", table=POLARITY)
    assert corpus.styles == ("negative", "positive")
    assert (len(corpus.train), corpus.dev.labels) == (36, [0, 0, 1, 1])
    assert corpus.test.texts[:2] == ['Soup 20 was "hot".', "Table 20 was ours."]
    assert capfd.readouterr().out == ""

    (archive / "train.csv").unlink()
    reloaded = load_corpus("tfds:yelp_polarity_reviews", ["negative", "positive"])
    assert (reloaded.styles, reloaded.train) == (("1", "2"), corpus.train)


@pytest.mark.usefixtures("tfds_format")
def test_class_names_and_splits_are_preserved(capfd):
    with pytest.raises(UserError, match=r"--table\.label\. The columns are: .*'tone'"):
        load_corpus("tfds:remarks")
    corpus = load_corpus("tfds:remarks", table=TableConfig(label="tone"))
    assert corpus.styles == ("cold", "warm") and not corpus.test
    assert sorted(corpus.dev.texts[:2]) == ["validation 0", "validation 2"]
    assert [record["reason"] for record in corpus.dropped.iter_records()] == ["no label"] * 4
    assert "not reading the split 'unsupervised'" in capfd.readouterr().err


def test_a_failed_build_raises_user_error(monkeypatch):
    with pytest.raises(UserError, match=r"cannot load tfds:yelp_polarity_reviews: .*train\.csv"):
        load_corpus("tfds:yelp_polarity_reviews")

    def extract(*_):
        raise tfds.core.download.extractor.ExtractError("x.tgz: No module named 'tensorflow'")

    monkeypatch.setattr(tfds.download.DownloadManager, "download_and_extract", extract)
    with pytest.raises(UserError, match="pip install tensorflow"):
        load_corpus("tfds:yelp_polarity_reviews")
