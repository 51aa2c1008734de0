"""FGIM on a tiny made-up BART, and the real one in our blocks."""

import json
from functools import partial

import jax
import numpy as np
import pytest
import safetensors.numpy
from fake_bart import DESCRIPTION, POSITIONS, WIDTH, make_pieces, write_bart
from latent_runs import NEGATIVE, are_trees_equal, check_bench, make_small_config

import sst_jax
from sst_jax import UserError
from sst_jax.data.bpe import BpeTokenizer
from sst_jax.data.tokens import END, GAP, SPECIALS
from sst_jax.methods.latent.stored import load_autoencoder
from sst_jax.nn.bart import MARKER_COUNT, BartGenerator
from sst_jax.pretrained.bart import build_bart_vocabulary, load_bart_params, read_bart_config


@pytest.fixture(scope="module")
def bart(tmp_path_factory):
    return write_bart(tmp_path_factory.mktemp("bart"))


def config_for(bart, combine, steps=20):
    changes = {
        "bart": {"name": str(bart), "combine": combine, "tuned_layers": 1},
        "autoencoder": {
            "steps": steps,
            "batch_size": 16,
            "learning_rate": 4e-2,
            "checkpoint_every": 20,
        },
        "latent_classifier.hidden": [4],
        "transfer": {"strengths": [1.0], "beams": 1},
    }
    return make_small_config("fgim-bart", changes)


@pytest.fixture(scope="module")
def gating(bart, tmp_path_factory):
    """Gating starts from the sum that addition ends with, so this run trains the code of both."""
    sst_jax.train(config_for(bart, "gating"), run := tmp_path_factory.mktemp("gating"))
    return run


def rewritten(run, strength):
    return sst_jax.load(run).transfer(NEGATIVE, "positive", "negative", strength=strength)


def test_training_tunes_the_decoder_and_the_gate_and_keeps_the_encoder(bart, gating):
    tuned = load_autoencoder(gating / "stages/autoencoder").params
    pieces = sst_jax.load(gating).tokenizer.pieces
    given = load_bart_params(str(bart), pieces, len(tuned["positions"]))
    assert are_trees_equal(tuned["encoder"], given["encoder"]) and not are_trees_equal(
        tuned["decoder"], given["decoder"]
    )
    assert not np.allclose(tuned["gate"]["kernel"], np.eye(WIDTH))


def test_edits_reach_the_text_and_an_export_needs_no_bart(bart, gating, tmp_path):
    edited = rewritten(gating, 9.0)
    assert edited != rewritten(gating, 1e-3)
    away = bart.rename(tmp_path / "away")
    try:
        sst_jax.export(gating, tmp_path / "out")
        assert rewritten(tmp_path / "out", 9.0) == edited
    finally:
        away.rename(bart)


def test_replaced_parameters_leave_the_frozen_ones_in_place(gating):
    model = sst_jax.load(gating)
    replaced = model.replace_params(jax.tree.map(np.zeros_like, model.params))
    before, after = (m.rewriter.token_rewriter.autoencoder.params for m in (model, replaced))
    assert (
        are_trees_equal(before["encoder"], after["encoder"]) and not after["gate"]["kernel"].any()
    )


def test_addition_ignores_the_vector_until_it_is_tuned(bart, gating, tmp_path):
    sst_jax.train(config_for(bart, "addition", steps=0), tmp_path, reuse=[gating])
    assert rewritten(tmp_path, 9.0) == rewritten(tmp_path, 1e-3)
    module = load_autoencoder(tmp_path / "stages/autoencoder").shape.build_module()
    tuned = load_autoencoder(gating / "stages/autoencoder").params
    tokens = np.full((2, 3), SPECIALS)
    recall = jax.jit(partial(module.apply, method="build_memory"))
    memory = recall({"params": tuned}, np.eye(2, module.latent_size), tokens)
    assert not all(np.allclose(*part) for part in jax.tree.leaves(memory))


def test_the_vocabulary_is_cut_to_the_pieces_that_a_corpus_uses(bart):
    tokenizer = BpeTokenizer(build_bart_vocabulary(str(bart), ["the soup", "the tea"], 1000))
    [ids] = tokenizer.encode(["the soup was"])
    assert [tokenizer.pieces[i] for i in ids] == [b" the", b" soup", b" ", b"w", b"a", b"s"]
    table = load_bart_params(str(bart), tokenizer.pieces, POSITIONS)["tokens"]
    stored, rows = (
        safetensors.numpy.load_file(bart / "model.safetensors"),
        make_pieces()["vocab"],
    )
    for ours, theirs in (ids[1], "Ġsoup"), (GAP, "<mask>"), (END, "</s>"):
        np.testing.assert_array_equal(table[ours], stored["shared.weight"][rows[theirs]])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "t5"}, "model_type is not bart"),
        ({"decoder_ffn_dim": 4}, "differ in ffn_dim"),
        ({"activation_function": "swish"}, "'swish' is missing or not supported"),
    ],
)
def test_a_model_that_our_blocks_cannot_be_is_refused(tmp_path, change, message):
    (tmp_path / "config.json").write_text(json.dumps(DESCRIPTION | change))
    with pytest.raises(UserError, match=f"cannot load .*{message}"):
        read_bart_config(str(tmp_path))


def test_bench_has_its_steps(bart):
    check_bench(config_for(bart, "addition"), "autoencoder")


@pytest.mark.real
def test_bart_base_fills_a_mask():
    name, text = "facebook/bart-base", "I would like a cup of coffee with my breakfast."
    others = "the table window dog car rain music and is was"
    tokenizer = BpeTokenizer(build_bart_vocabulary(name, [text, others], 1000))
    sentence = np.array(tokenizer.encode([text]))
    gap = sentence[0].tolist().index(tokenizer.pieces.index(b" coffee"))
    masked = np.where(np.arange(sentence.size) == gap, GAP, sentence)
    module = BartGenerator(
        read_bart_config(name), tokenizer.vocab_size, sentence.size, style_count=0
    )
    params = load_bart_params(name, tokenizer.pieces, sentence.size + MARKER_COUNT)
    logits = jax.jit(module.apply)({"params": params}, masked, np.ones((1, 1)), sentence)
    # BART's own texts start without a space, so it may spell the first word otherwise.
    assert tokenizer.decode_fragment(np.argmax(logits[0, 1:], axis=-1).tolist()) == text[1:]
