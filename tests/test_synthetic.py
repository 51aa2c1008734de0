"""The generated toy corpus."""

import os
import re
import subprocess
import sys

import pytest

from sst_jax.data.sources import load_corpus


@pytest.fixture(scope="module")
def corpus():
    return load_corpus("synthetic")


def test_splits_are_balanced(corpus):
    assert corpus.styles == ("negative", "positive")
    for split, size in ((corpus.train, 2000), (corpus.dev, 100), (corpus.test, 100)):
        assert split.labels == [0] * size + [1] * size


def test_no_sentence_or_reference_appears_twice(corpus):
    texts = corpus.train.texts + corpus.dev.texts + corpus.test.texts
    texts += [rewrite for (rewrite,) in corpus.references]
    assert len(set(texts)) == len(texts)


def test_sentences_are_short_lower_case_and_tokenised(corpus):
    for text in corpus.train.texts:
        assert re.fullmatch(r"(([a-z]+|,) ){3,10}[.!]", text)


def test_train_has_every_word(corpus):
    def collect_words(texts):
        return {word for text in texts for word in text.split()}

    vocabulary = collect_words(corpus.train.texts)
    assert 150 < len(vocabulary) < 250
    assert collect_words(corpus.dev.texts + corpus.test.texts) <= vocabulary


def test_a_reference_swaps_exactly_the_polar_words(corpus):
    words_by_style = [set(), set()]
    for text, label in zip(corpus.train.texts, corpus.train.labels, strict=True):
        words_by_style[label].update(text.split())
    polar = [words_by_style[0] - words_by_style[1], words_by_style[1] - words_by_style[0]]

    rows = zip(corpus.test.texts, corpus.test.labels, corpus.references, strict=True)
    for text, label, (rewrite,) in rows:
        assert rewrite != text
        for old, new in zip(text.split(), rewrite.split(), strict=True):
            assert new in polar[1 - label] if old in polar[label] else new == old


def test_another_process_gets_the_same_corpus_without_jax_or_tfds(corpus):
    program = (
        "import sys\n"
        "from sst_jax.data.sources import load_corpus\n"
        "print(load_corpus('synthetic').fingerprint)\n"
        "print(*{'jax', 'tensorflow_datasets'} & set(sys.modules))"
    )
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)
    assert output.split() == [corpus.fingerprint]
