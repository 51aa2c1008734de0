"""Llama-architecture models, continuous batching, and the model `llm`."""

import json
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fake_llama import CONFIG, SPECIAL_ID, write_llama

import sst_jax
from sst_jax.methods.llm import few_shot
from sst_jax.methods.llm.examples import load_directions
from sst_jax.methods.llm.generation import complete, encode_prompt
from sst_jax.nn import linear
from sst_jax.nn.continuous_batching import Queue, advance_queue
from sst_jax.nn.decoding import DecoderState
from sst_jax.nn.linear import Dense
from sst_jax.nn.transformer import Cache
from sst_jax.pretrained.llama import load_llama

SMALLEST = "HuggingFaceTB/SmolLM2-135M-Instruct"
PAIRS = {"plain": ["Hello there."], "pirate": ["Ahoy there."]}


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return write_llama(tmp_path_factory.mktemp("llama"))


def test_a_queue_on_a_shared_prompt_decodes_as_whole_sequences_do(directory, monkeypatch):
    monkeypatch.setattr("sst_jax.methods.llm.generation._TAIL_ROW_COUNT", 3)  # of 4 rows
    model = load_llama(str(directory))
    assert {x.dtype.name for x in jax.tree.leaves(model.params)} == {"bfloat16"}
    model = model._replace(module=model.module.clone(dtype=jnp.float32))
    rng = np.random.default_rng(1)
    prompt, *inputs = (rng.integers(0, 90, n).tolist() for n in (5, 3, 11, 2, 9, 8, 17))
    actual = complete(model, encode_prompt(model, prompt), inputs, 6, label_ids=(7, 8))
    apply = jax.jit(model.module.apply)
    for tokens, output, label_logits in zip(inputs, *actual, strict=True):
        sequence, start = prompt + tokens + output, len(prompt + tokens) - 1
        padded = np.pad(sequence, (0, 32 - len(sequence)))[None]
        logits = np.array(apply({"params": model.params}, padded))[0, start:]
        assert output == logits.argmax(axis=-1)[: len(output)].tolist()
        assert len(output) == 6 or model.tokenizer.ends_line[output[-1]]
        np.testing.assert_allclose(label_logits, logits[0, 7:9], atol=1e-4)


def test_drafts_and_refilling_save_steps_and_the_source_bias_changes_the_output():
    def step_fn(state, tokens):  # Counts from 1 after a 0. The second best token is the stop, 9.
        logits = 2.0 * jax.nn.one_hot(tokens + 1, 10) + jax.nn.one_hot(9, 10)
        return logits, DecoderState(Cache((), state.cache.length + tokens.shape[1]))

    inputs = np.pad([[1, 2, 3, 4, 5, 6, 7, 0]] * 3, ((0, 0), (0, 16)))
    lengths, biases = np.full(3, 8), np.array([0, 0, -2.0])
    outputs = np.zeros((3, 1)), np.array([1]), np.arange(10) == 9
    queue = Queue(inputs, lengths, lengths, np.array([24, 12, 24]), biases, *outputs, 3, [0], 100)
    state = DecoderState(Cache((), np.zeros(1, int)))
    advance = jax.jit(lambda state, queue: advance_queue(step_fn, state, queue, 16))
    _, queue = advance(state, queue._replace(assigned=np.array([0])))
    outputs = [row[8:end].tolist() for row, end in zip(queue.tokens, queue.lengths, strict=True)]
    assert outputs == [[*range(1, 10)], [1, 2, 3, 4], [9]]
    assert 100 - queue.steps_left == 4  # One for each request, and one for the undrafted 9.


def test_dense_adds_a_low_rank_adapter():
    x, kernel, down, up = (np.ones(shape) for shape in [(1, 3), (3, 2), (3, 1), (1, 2)])
    variables = {"params": {"kernel": kernel}, "lora": {"down": down, "up": 2 * up}}
    assert Dense(2, use_bias=False).apply(variables, x).tolist() == [[9, 9]]


@pytest.mark.parametrize("axis", [0, 1])
def test_a_product_in_blocks_equals_the_whole_product(axis, monkeypatch):
    monkeypatch.setattr(linear, "emulates_bfloat16", lambda: True)
    x, matrix = (
        np.random.default_rng(0).normal(size=shape).astype(jnp.bfloat16)
        for shape in [(2, 3, 5), (5, 96)]
    )
    actual = linear.multiply_weights(x, matrix if axis else matrix.T, axis, jnp.float32)
    np.testing.assert_allclose(actual, x.astype(float) @ matrix.astype(float), atol=1e-5)


def test_a_special_token_in_a_text_stays_text(directory):
    tokenizer = load_llama(str(directory)).tokenizer
    assert SPECIAL_ID not in tokenizer.encode(["a<|end|>"])[0]
    assert tokenizer.encode_chat("<|end|>", "<|end|>").count(SPECIAL_ID) == 1


def test_a_sentencepiece_style_tokenizer_has_one_space_before_each_word(directory, tmp_path):
    to_mark, to_space = (
        {"type": "Replace", "pattern": {"String": old}, "content": new} for old, new in (" ▁", "▁ ")
    )
    prepend = {"type": "Prepend", "prepend": "▁"}
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    description = {
        "version": "1.0",
        "model": {"type": "BPE", "vocab": {"▁": 0, "a": 1, "▁a": 2}, "merges": [["▁", "a"]]},
        "normalizer": {"type": "Sequence", "normalizers": [prepend, to_mark]},
        "decoder": {"type": "Sequence", "decoders": [to_space, {"type": "Fuse"}, strip]},
    }
    (directory.copy(tmp_path / "model") / "tokenizer.json").write_text(json.dumps(description))
    tokenizer = load_llama(str(tmp_path / "model")).tokenizer
    assert tokenizer.encode(["aa a"]) == [[2, 1, 2]] and tokenizer.decode([[2, 1, 2]]) == ["aa a"]
    assert tokenizer.pieces[:3] == [b" ", b"a", b" a"]
    with pytest.raises(sst_jax.UserError, match="not byte-level BPE"):
        sst_jax.train("llm", tmp_path / "run", data="synthetic", pretrained=tmp_path / "model")


def test_a_style_may_consist_of_letter_case(directory, monkeypatch):
    def make_prompts(_model, direction):
        return SimpleNamespace(
            direction=direction,
            propose_rewrites=lambda texts, _biases: [text.upper() for text in texts],
            compute_target_log_odds=lambda texts: np.array([8 * x.isupper() - 4 for x in texts]),
        )

    monkeypatch.setattr(few_shot, "Prompts", make_prompts)
    examples = {"quiet": ["Come here."], "loud": ["COME HERE."]}
    model = sst_jax.load("llm", pretrained=str(directory), examples=examples)
    assert model.transfer("The soup was cold.", "loud") == "THE SOUP WAS COLD."


def test_a_weak_rewrite_stays_unless_one_more_proposal_is_clear(directory, monkeypatch):
    proposals = {
        "The soup was cold.": {0: "The soup was warm.", -2: "The soup was great."},
        "The tea was cold.": {0: "The tea was warm.", -2: "The tea was warm enough."},
        "The pie was cold.": {0: "The pie was warm.", -2: "The pie was cold."},
    }

    def make_prompts(_model, direction):
        return SimpleNamespace(
            direction=direction,
            propose_rewrites=lambda *pairs: [proposals[x][b] for x, b in zip(*pairs, strict=True)],
            compute_target_log_odds=lambda texts: [0.5 + 4 * ("great" in x) for x in texts],
        )

    monkeypatch.setattr(few_shot, "Prompts", make_prompts)
    outputs = sst_jax.load("llm", pretrained=str(directory)).transfer(proposals.keys(), "positive")
    assert outputs == ["The soup was great.", "The tea was warm.", "The pie was warm."]


def test_a_failed_proposal_is_repeated_and_then_reported(directory, monkeypatch):
    proposals = {
        "The soup was cold.": {0: "the soup was cold", -2: "The soup was great."},
        "The phone keeps freezing.": {0: "What a great day.", 2: "The phone keeps up, great."},
        "The room was dirty.": {0: "The room was filthy.", -2: "", -1: "A grimy room."},
        "We gave Alvarez 45 stars.": {0: "It is great.", 2: "We gave great Alvarez 45 stars."},
        "It costs $5, not $50.": {0: "Not $50 but $5, great.", 2: "It costs a great $5, not $50."},
        "Use it, not it.": dict.fromkeys([0, 2, 4], "Instead of it, use it, great."),
        "What a Damn Idiot, go home.": {0: "What a great day, go home."},
        "The page at it is slow.": dict.fromkeys([0, 2, 4], "A great page."),
        "We met rude Alvarez.": {0: "Alvarez was great when we met.", 2: "We met great Alvarez."},
        "The map at it is wrong.": {0: "The map at it is great."},
    }

    def make_prompts(_model, direction):
        return SimpleNamespace(
            direction=direction,
            propose_rewrites=lambda *pairs: [proposals[x][b] for x, b in zip(*pairs, strict=True)],
            compute_target_log_odds=lambda texts: np.array([8 * ("great" in x) - 4 for x in texts]),
        )

    monkeypatch.setattr(few_shot, "Prompts", make_prompts)
    model = sst_jax.load("llm", pretrained=str(directory))
    monkeypatch.setitem(vars(model.rewriter.processor), "noun", "it")
    text = (
        "The soup was cold. The tea was great.\n\nThe phone keeps freezing. The room was dirty. "
        "The map at https://example.org/a is wrong."
    )
    result = model.report(text, "positive")
    assert result.output == (
        "The soup was great. The tea was great.\n\nThe phone keeps up, great. The room was dirty."
        " The map at https://example.org/a is great."
    )
    statuses = [sentence.status for sentence in result.sentences]
    assert statuses == ["moved", "skipped", "moved", "unmoved", "moved"]
    texts = ["We gave Alvarez 45 stars.", "The page at https://example.org/a is slow."]
    assert model.transfer(texts, "positive") == ["We gave great Alvarez 45 stars.", texts[1]]
    texts = ["It costs $5, not $50.", "Use a.org/x, not b.org/y.", "What a Damn Idiot, go home."]
    expected = ["It costs a great $5, not $50.", texts[1], "What a great day, go home."]
    assert model.transfer(texts, "positive") == expected
    assert model.transfer("We met rude Alvarez.", "positive") == "We met great Alvarez."
    assert model.transfer("The soup was cold.", "positive", attempts=1) == "The soup was cold."


def test_the_command_takes_examples_and_keeps_the_line_count(directory, tmp_path, command):
    (path := tmp_path / "pairs.csv").write_text(
        'plain,pirate\n"Hello,\nfriend.","Ahoy, matey."\n,\n\n'
    )
    assert load_directions(path)["pirate"].pairs == (("Hello, friend.", "Ahoy, matey."),)
    flags = "--model", "llm", "--pretrained", directory, "--examples", path, "--to", "pirate"
    status, out, err = command("transfer", *flags, "Good day.", "Bye.")
    assert (status, out.count("\n")) == (0, 2) and "2 sentences" in err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n", "no pairs"),
        ("id,a,b\n1,x,y\n", "third column"),
        ("a,b\nx,\n", "lacks a text"),
        ("a\nx\n", "lacks a text"),
        ("Hello.,Ahoy.\nx,y\n", "not two names"),
        ('a,b\n"x,y\n', "CSV's quoting"),
        ("a,a\nx,y\n", "not two names"),
        ("This first line is a long sentence and no header.,b\nx,y\n", "not two names"),
    ],
)
def test_invalid_examples_are_refused_before_any_download(tmp_path, content, message):
    (path := tmp_path / "pairs.csv").write_text(content)
    with pytest.raises(sst_jax.UserError, match=message):
        sst_jax.load("llm", examples=path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "gpt2"}, "expected 'llama'"),
        ({"rope_scaling": {"rope_type": "llama3"}}, "rope_scaling"),
        ({"intermediate_size": 9}, "does not match"),
        ({"num_hidden_layers": 2}, r"layers\.1.* is missing"),
    ],
)
def test_an_unsupported_model_is_refused(directory, tmp_path, change, message):
    (directory.copy(tmp_path / "model") / "config.json").write_text(json.dumps(CONFIG | change))
    with pytest.raises(sst_jax.UserError, match=message):
        load_llama(str(tmp_path / "model"))


def test_a_directory_called_llm_takes_precedence(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "llm").mkdir()
    with pytest.raises(sst_jax.UserError, match="only to the model llm"):
        sst_jax.load("llm", examples=PAIRS)


@pytest.mark.real
@pytest.mark.usefixtures("real")
def test_the_logits_are_those_of_transformers():
    """The expected values are from AutoModelForCausalLM of transformers 5.27.1, in float32."""
    model = load_llama(SMALLEST)
    tokens = model.tokenizer.encode_chat("Name a fruit.", "A ripe")
    assert len(tokens) == 36
    assert tokens[-12:] == [5820, 253, 4354, 30, 2, 198, 1, 520, 9531, 198, 49, 21333]
    apply = jax.jit(model.module.clone(dtype=jnp.float32).apply)
    logits = np.array(apply({"params": model.params}, np.array([tokens])))[0]
    expected = [
        [29.0225, 20.5284, 19.5088, 18.8333, 18.3345],
        [3.4675, -8.8562, -4.2733, -5.1813, -8.8609],
        [0.4215, 1.353, -3.1517, -7.6336, -5.6455],
    ]
    np.testing.assert_allclose(logits[[1, 17, -1], ::10_000], expected, atol=2e-3)
