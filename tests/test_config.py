import msgspec
import numpy as np
import pytest

from sst_jax import UserError
from sst_jax.config import flatten
from sst_jax.configure import PRESETS, load_config, override
from sst_jax.methods import METHODS


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_survives_being_saved(name, tmp_path):
    config = load_config(name)
    (tmp_path / "saved.toml").write_bytes(msgspec.toml.encode(config))
    assert load_config(tmp_path / "saved.toml") == config


def test_the_presets():
    systems = "paper fill fgim fgim-bart-addition fgim-bart-gating emb2emb emb2emb-modified"
    on_corpora = {f"{c}-{system}" for c in ("yelp", "amazon") for system in systems.split()}
    taught = "yelp-fill-pretrained", "yelp-fill-pretrained-large", "yelp-fill-distilled"
    others = "tiny", "large", "yelp", "yelp-baseline", "amazon", "sentiment", "detox", *taught
    assert set(PRESETS) == {*others, *METHODS, *on_corpora}
    for name in "yelp-paper", "amazon-paper":
        model = load_config(name).model
        assert (model.width, model.heads, model.encoder_layers, model.decoder_layers) == (
            256,
            4,
            3,
            3,
        )


def test_a_file_extends_another_key_by_key(tmp_path):
    (tmp_path / "a.toml").write_text('extends = "tiny"\nseed = 3\ngenerator.steps = 7')
    (tmp_path / "b.toml").write_bytes(b'\xef\xbb\xbfextends = "a.toml"\r\n[model]\r\nheads = 2\r\n')
    changes = {"seed": np.int64(3), "generator": {"steps": 7}, "model.heads": 2}
    assert load_config(str(tmp_path / "b.toml")) == override(load_config("tiny"), changes)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("sed = 1", "'sed'.*seed"),
        ("[generator]\nstep = 1", "'generator.step'.*steps"),
        ("[generatr]\nsteps = 1", "'generatr.steps'"),
        ("model = 3", "model"),
        ("deletion.alpha = 1.5", "deletion.alpha.*<= 1"),
        ("deletion.alpha = nan", "deletion.alpha"),
        ("generator.learning_rate = inf", "generator.learning_rate"),
        ('generator.steps = "many"', "generator.steps.*int"),
        ('style_loss.relaxation = "gumble"', "style_loss.relaxation.*gumble"),
        ("model.heads = 3", "heads.*divide"),
        ('method = "magic"', "method.*magic"),
        ("seed = ", "not valid TOML"),
        ('extends = "bad.toml"', "extends itself"),
        ('extends = "yelpp"', "yelpp.*presets"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, named):
    (tmp_path / "bad.toml").write_text(text)
    with pytest.raises(UserError, match=named):
        load_config(tmp_path / "bad.toml")


def test_a_given_batch_size_turns_off_inherited_token_batches():
    large = load_config("large")
    config = override(large, {"generator": {"batch_size": 64}})
    assert (config.generator.batch_size, config.generator.batch_tokens) == (64, 0)
    assert config.reconstruction.batch_tokens == large.reconstruction.batch_tokens > 0
    assert override(large, flatten(large)) == large
