"""The `Rewriter` interface, and the modules and parameters of a loaded model."""

import functools
import shutil
import string
from pathlib import Path

import jax
import numpy as np
import pytest

import sst_jax
from sst_jax import UserError
from sst_jax.config import Config, Settings
from sst_jax.rewriter import UNKNOWN_STYLE, Rewriter, Rewrites
from sst_jax.text.processor import TextProcessor
from sst_jax.text.surface import Conventions

FIXTURES = Path(__file__).parent / "fixtures"


class CharacterTokenizer:
    """Has only what the text layer needs. Its two words serve as substitutes."""

    pieces = (*(character.encode() for character in string.printable), b" it", b" John")
    is_byte_fallback = np.zeros(len(pieces), bool)

    def encode(self, texts):
        return [[string.printable.index(character) for character in text] for text in texts]


class WordReplacer(Rewriter):
    styles = ("casual", "formal")
    processor = TextProcessor(CharacterTokenizer(), Conventions(False, False), window=200)

    def __init__(self):
        self.inputs = []

    def __call__(self, sentences, source, target, options):
        self.inputs += zip(sentences, source.tolist(), strict=True)
        return Rewrites([sentence.replace("awesome", options.word) for sentence in sentences])


class ReplacerOptions(Settings, frozen=True):
    word: str = "excellent"


class ReplacerConfig(Config, frozen=True, tag="replacer"):
    transfer: ReplacerOptions = ReplacerOptions()


@pytest.fixture
def text_model():
    return sst_jax.Model(WordReplacer(), ReplacerConfig())


def test_a_text_rewriter_goes_through_the_text_layer(text_model):
    text = "The page https://example.com/awesome is awesome. We met at `awesome_cafe`."
    result = text_model.report(text, to="formal")
    assert result.output == text.replace("is awesome", "is excellent")
    assert [sentence.status for sentence in result.sentences] == ["moved", "unmoved"]
    assert {(s.style, s.probability) for s in result.sentences} == {(None, None)}
    assert text_model.rewriter.inputs[0] == ("The page it is awesome.", UNKNOWN_STYLE)


def test_a_text_rewriter_gets_its_options_and_the_source_style(text_model):
    assert text_model.transfer("So awesome!", "formal", "casual", word="good") == "So good!"
    assert text_model.transfer("So awesome!", "formal", "formal") == "So awesome!"
    assert text_model.rewriter.inputs == [("So awesome!", 0)]


def test_a_text_rewriter_has_no_classifier_and_no_parameters(text_model, tmp_path):
    assert (text_model.classifier, text_model.params) == (None, {})
    with pytest.raises(UserError, match="no classifier"):
        text_model.classify(["So awesome!"])
    with pytest.raises(UserError, match="no run directory"):
        text_model.save_pretrained(tmp_path / "saved")


@pytest.mark.parametrize(
    ("run_name", "path"),
    [
        ("format-1", ["generator"]),
        ("format-1-methods/fill", ["editor"]),
        ("format-1-methods/fgim", ["autoencoder", "autoencoder"]),
    ],
)
def test_replaced_parameters_are_used_and_saved(run_name, path, tmp_path):
    model = sst_jax.load(FIXTURES / run_name)
    params = jax.tree.map(lambda array: np.asarray(array, np.float64) + 1, model.params)
    replaced = model.replace_params({"classifier": params["classifier"]})
    replaced = replaced.replace_params({path[0]: params[path[0]]})
    replaced.save_pretrained(tmp_path / "saved")
    saved = sst_jax.load(tmp_path / "saved")
    assert saved.params.keys() == params.keys()
    for name, original in model.params.items():
        expected = params[name] if name in ("classifier", path[0]) else original
        jax.tree.map(np.testing.assert_array_equal, saved.params[name], replaced.params[name])
        jax.tree.map(
            functools.partial(np.testing.assert_allclose, rtol=1e-6), saved.params[name], expected
        )
    table = functools.reduce(dict.get, path, saved.params)["tokens"]
    np.testing.assert_allclose(table, functools.reduce(dict.get, path, params)["tokens"], 1e-6)
    assert table.shape[0] == saved.generator.vocab_size


def test_the_bundled_model_rewrites_with_replaced_parameters():
    model, text = sst_jax.load(), "The food was cold."
    assert sorted(model.params) == ["classifier", "editor", "tagger"]
    params = model.params
    params["classifier"]["head"] = jax.tree.map(np.negative, params["classifier"]["head"])
    assert model.replace_params(params).transfer(text, "positive", beams=0) == text
    assert model.replace_params({}).transfer(text, "positive", beams=0) != text


def test_invalid_parameters_are_refused():
    model = sst_jax.load(FIXTURES / "format-1")
    params = model.params["generator"]
    for new_params, message in (
        ({"decoder": params}, "found 'decoder'; this model's stages are: classifier, generator"),
        (params, "expected a dict from stage names"),
        ([params], "found 'list'"),
        ({"generator": np.zeros(3)}, "must be a dict"),
        ({"generator": {"params": params}}, "is missing"),
        ({"generator": params | {"extra": np.zeros(3)}}, "generator/extra does not exist"),
        ({"generator": params | {"tokens": np.zeros(3)}}, r"generator/tokens has shape \(3,\)"),
    ):
        with pytest.raises(UserError, match=message):
            model.replace_params(new_params)


def test_saving_is_refused_if_the_run_has_changed_since_loading(tmp_path):
    directory = shutil.copytree(FIXTURES / "format-1", tmp_path / "run")
    model = sst_jax.load(directory)
    params = jax.tree.map(np.negative, model.params)
    model.replace_params(params).save_pretrained(tmp_path / "other")
    shutil.rmtree(directory)
    (tmp_path / "other").rename(directory)
    with pytest.raises(UserError, match="has changed since it was loaded"):
        model.save_pretrained(tmp_path / "saved")
