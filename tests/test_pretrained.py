"""Small random models in the hub's layout, compared with a NumPy reference implementation."""

import json
import math
import string

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import load_file, save_file
from scipy import special

from sst_jax.data.sources import load_corpus
from sst_jax.errors import UserError
from sst_jax.evaluation.bertscore import compute_bertscore, compute_f1
from sst_jax.evaluation.config import EvaluationConfig
from sst_jax.evaluation.scores import evaluate
from sst_jax.evaluation.systems import Rewrite, System
from sst_jax.evaluation.windows import classify_texts, split_to_window
from sst_jax.pretrained import finetune, rows
from sst_jax.pretrained.hub import load_pretrained

WIDTH, HEADS, FFN_WIDTH, DEPTH, MAX_LENGTH = 8, 2, 12, 2, 200
SPECIAL = ["<s>", "<pad>", "</s>", "<|endoftext|>", "[CLS]", "[SEP]", "[UNK]"]
LETTERS = [*string.ascii_letters, *string.punctuation, "Ġ"]
VOCABULARY = [*SPECIAL, *LETTERS, *(f"##{letter}" for letter in LETTERS)]
TEXTS = ["the soup", "the soup was cold", "the sour", "", "the soup", "b", "ab " * 55]
BERT_PARTS = {
    "distilbert": (
        "transformer.layer",
        *(f"attention.{name}_lin" for name in ("q", "k", "v", "out")),
        *("sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm"),
        *("pre_classifier", "classifier"),
    ),
    "roberta": (
        "encoder.layer",
        *(f"attention.self.{name}" for name in ("query", "key", "value")),
        *("attention.output.dense", "attention.output.LayerNorm", "intermediate.dense"),
        *("output.dense", "output.LayerNorm", "classifier.dense", "classifier.out_proj"),
    ),
}
BERT_PARTS["bert"] = *BERT_PARTS["roberta"][:-2], "pooler.dense", "classifier"
CONFIGS = {
    "gpt2": {"n_embd": WIDTH, "n_head": HEADS, "n_inner": FFN_WIDTH, "n_layer": DEPTH}
    | {"n_positions": MAX_LENGTH, "activation_function": "gelu_new", "layer_norm_epsilon": 1e-5},
    "distilbert": {"dim": WIDTH, "n_heads": HEADS, "hidden_dim": FFN_WIDTH, "n_layers": DEPTH}
    | {"max_position_embeddings": MAX_LENGTH, "activation": "gelu"},
    "roberta": {"hidden_size": WIDTH, "num_attention_heads": HEADS, "intermediate_size": FFN_WIDTH}
    | {"num_hidden_layers": DEPTH, "max_position_embeddings": MAX_LENGTH + 2}
    | {"hidden_act": "gelu", "layer_norm_eps": 1e-5},
}
CONFIGS["bert"] = CONFIGS["roberta"] | {"max_position_embeddings": MAX_LENGTH}


class Reference:
    """A NumPy forward pass on one sentence. Each weight is randomly initialized on first use."""

    def __init__(self, family):
        self.family, self.weights, self.rng = family, {}, np.random.default_rng(0)

    def get_weight(self, name, *shape):
        initial = self.rng.normal(0, 0.5, shape).astype(np.float32)
        return self.weights.setdefault(name, initial)

    def norm(self, name, x):
        x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
        return x * self.get_weight(f"{name}.weight", WIDTH) + self.get_weight(f"{name}.bias", WIDTH)

    def linear(self, name, x, size=WIDTH):
        if self.family == "gpt2":
            x = x @ self.get_weight(f"{name}.weight", x.shape[-1], size)
        else:
            x = x @ self.get_weight(f"{name}.weight", size, x.shape[-1]).T
        return x + self.get_weight(f"{name}.bias", size)

    def attend(self, *qkv):
        q, k, v = (x.reshape(len(x), HEADS, -1) for x in qkv)
        scores = np.einsum("ihd,jhd->hij", q, k) / math.sqrt(WIDTH / HEADS)
        if self.family == "gpt2":
            scores = np.where(np.tri(len(q)), scores, -np.inf)
        return np.einsum("hij,jhd->ihd", special.softmax(scores, -1), v).reshape(len(q), -1)

    def compute_nll(self, ids):
        table = self.get_weight("transformer.wte.weight", len(VOCABULARY), WIDTH)
        x = table[ids] + self.get_weight("transformer.wpe.weight", MAX_LENGTH, WIDTH)[: len(ids)]
        for prefix in (f"transformer.h.{i}" for i in range(DEPTH)):
            qkv = self.linear(f"{prefix}.attn.c_attn", self.norm(f"{prefix}.ln_1", x), 3 * WIDTH)
            x = x + self.linear(f"{prefix}.attn.c_proj", self.attend(*np.split(qkv, 3, -1)))
            y = self.linear(f"{prefix}.mlp.c_fc", self.norm(f"{prefix}.ln_2", x), FFN_WIDTH)
            y = y / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (y + 0.044715 * y**3)))
            x = x + self.linear(f"{prefix}.mlp.c_proj", y)
        log_p = special.log_softmax(self.norm("transformer.ln_f", x) @ table.T, -1)
        return -log_p[np.arange(len(ids) - 1), ids[1:]].sum()

    def compute_hidden_states(self, ids):
        layers, *qkv, out, first, up, down, second, _, _ = BERT_PARTS[self.family]
        prefix, offset = f"{self.family}.embeddings", 2 * (self.family == "roberta")
        positions = self.get_weight(
            f"{prefix}.position_embeddings.weight", MAX_LENGTH + offset, WIDTH
        )
        x = self.get_weight(f"{prefix}.word_embeddings.weight", len(VOCABULARY), WIDTH)[ids]
        x = x + positions[offset : offset + len(ids)]
        if self.family != "distilbert":
            x = x + self.get_weight(f"{prefix}.token_type_embeddings.weight", 1, WIDTH)
        x = self.norm(f"{prefix}.LayerNorm", x)
        for prefix in (f"{self.family}.{layers}.{i}" for i in range(DEPTH)):
            attended = self.attend(*(self.linear(f"{prefix}.{name}", x) for name in qkv))
            x = self.norm(f"{prefix}.{first}", x + self.linear(f"{prefix}.{out}", attended))
            y = self.linear(f"{prefix}.{up}", x, FFN_WIDTH)
            x = self.norm(
                f"{prefix}.{second}", x + self.linear(f"{prefix}.{down}", y * special.ndtr(y))
            )
        return x

    def predict_label(self, ids):
        pool, head = BERT_PARTS[self.family][-2:]
        x = self.linear(pool, self.compute_hidden_states(ids)[0])
        x = np.tanh(x) if self.family != "distilbert" else np.maximum(x, 0)
        return self.linear(head, x, 2).argmax()


def save_model(directory, family, **options):
    directory.mkdir(exist_ok=True)
    reference = Reference(family)
    (reference.compute_nll if family == "gpt2" else reference.predict_label)([0, 1])
    save_file(reference.weights, directory / "model.safetensors")
    config = {"model_type": family, "vocab_size": len(VOCABULARY), **CONFIGS[family]}
    config["architectures"] = ["ForSequenceClassification"]
    (directory / "config.json").write_text(json.dumps(config | options))
    if family in ("distilbert", "bert"):
        (directory / "vocab.txt").write_text("\n".join(VOCABULARY))
        (directory / "tokenizer_config.json").write_text("{}")
    else:
        visible = [*range(33, 127), *range(161, 173), *range(174, 324)]
        others = [chr(n) for n in visible if chr(n) not in LETTERS]
        names = [*SPECIAL, *LETTERS, *others]
        (directory / "vocab.json").write_text(json.dumps({name: i for i, name in enumerate(names)}))
        (directory / "merges.txt").write_text("#version: 0.2\n")
    return reference


@pytest.fixture(scope="module")
def corpus():
    return load_corpus("synthetic", ("negative", "positive"))


def make_copy_system(corpus, step=10):
    pairs = zip(corpus.dev.texts[::step], corpus.dev.labels[::step], strict=True)
    styles = corpus.styles
    return System("copies", [Rewrite(x, styles[n], styles[1 - n], x, [x]) for x, n in pairs])


def test_gpt2_gives_each_sentence_its_own_nll(tmp_path):
    reference, model = save_model(tmp_path, "gpt2"), load_pretrained(str(tmp_path))
    expected = [(reference.compute_nll(ids), len(ids) - 1) for ids in model.encode(TEXTS)]
    np.testing.assert_allclose(model.compute_nll(TEXTS), expected, rtol=1e-4)
    assert [len(ids) for ids in model.encode(["", "a b", "<|endoftext|>"])] == [1, 4, 14]


@pytest.mark.parametrize("family", BERT_PARTS)
def test_an_encoder_encodes_sentences_independently(tmp_path, family):
    reference = save_model(tmp_path, family, id2label={"1": "yes", "0": "no"})
    model = load_pretrained(str(tmp_path))
    for ids, hidden in zip(model.encode(TEXTS), model.compute_hidden_states(TEXTS), strict=True):
        np.testing.assert_allclose(hidden, reference.compute_hidden_states(ids), atol=1e-3)
    expected = [("no", "yes")[reference.predict_label(ids)] for ids in model.encode(TEXTS)]
    assert model.classify(TEXTS) == expected


@settings(max_examples=60)
@given(st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=8), max_size=30), st.booleans())
def test_a_packed_token_attends_only_to_its_own_sentence(sentences, causal):
    seen = [[] for _ in sentences]
    for row in rows.pack_rows(sentences, range(len(sentences)), 8, causal):
        for slot, token, number in zip(*row[4:], strict=True):
            visible = (row.start <= slot) & (slot < row.end)
            if number:
                assert row.positions[visible].tolist() == list(range(visible.sum()))
                seen[number - 1].append((row.tokens[visible].tolist(), token))
    assert seen == [
        [(ids[:n] if causal else ids, ids[n]) for n in range(causal, len(ids))] for ids in sentences
    ]


def test_bertscore_matches_greedily_and_does_not_score_markers():
    marker, a, b, c = np.eye(4)
    assert compute_f1(
        np.stack([marker, a, b, marker]), np.stack([marker, 3 * a, marker])
    ) == pytest.approx(2 / 3)
    assert compute_f1(
        np.stack([marker, a, c, marker]), np.stack([marker, c, a, marker])
    ) == pytest.approx(1)
    assert compute_f1(np.stack([marker, marker]), np.stack([marker, a, marker])) == 0


def test_every_metric_of_the_paper(tmp_path, corpus, monkeypatch):
    save_model(tmp_path / "lm", "gpt2")
    save_model(tmp_path / "encoder", "roberta")
    config = EvaluationConfig(
        metrics="ppl,d_ppl,bertscore",
        language_model=str(tmp_path / "lm"),
        finetune_sentences=300,
        bertscore_model=str(tmp_path / "encoder"),
        bertscore_layer=1,
    )
    copy_system = make_copy_system(corpus)
    first = copy_system.rewrites[0]
    emptied = Rewrite(first.source, first.from_style, first.to_style, "", first.references)
    systems = [
        copy_system,
        System("gap", [emptied, *copy_system.rewrites[1:]]),
        System("blank", [emptied]),
    ]
    evaluation = evaluate(systems, corpus, config)
    good, gap, blank = ({n: x.value for n, x in s.figures.items()} for s in evaluation.systems)
    assert good["d_ppl"] < good["ppl"]
    assert good["t_ppl"] == pytest.approx(math.sqrt(good["ppl"] * good["d_ppl"]))
    assert good["bertscore"] == pytest.approx(100)
    assert gap["bertscore"] == pytest.approx(100 - 100 / len(copy_system.rewrites))
    assert math.isfinite(gap["ppl"])
    assert "ppl" not in blank
    assert "|tuned:300|" in evaluation.systems[0].figures["d_ppl"].signature

    monkeypatch.setattr(finetune, "fit", None)  # The second time, it comes from the cache.
    assert evaluate(systems, corpus, config) == evaluation


def test_an_output_past_the_window_keeps_every_column(tmp_path, corpus):
    save_model(tmp_path / "lm", "gpt2")
    save_model(tmp_path / "encoder", "roberta")
    config = EvaluationConfig(
        metrics="ppl,bertscore",
        language_model=str(tmp_path / "lm"),
        bertscore_model=str(tmp_path / "encoder"),
        bertscore_layer=1,
    )
    half = "abc" * 40
    systems = [
        System(name, [Rewrite("a", None, "positive", output, [output])])
        for name, output in [("short", half), ("long", f"{half} {half}"), ("unspaced", half * 4)]
    ]
    evaluation = evaluate(systems, corpus, config)
    assert not evaluation.missing
    expected_ppl = evaluation.systems[0].figures["ppl"].value
    for scores in evaluation.systems:
        assert scores.figures["ppl"].value == pytest.approx(expected_ppl, rel=1e-4)
        assert scores.figures["bertscore"].value == pytest.approx(100)


def test_a_judge_reads_all_of_a_text_past_its_window(constant_judge):
    model = load_pretrained(constant_judge)
    text = " ".join(string.ascii_lowercase * 20)
    assert " ".join(split_to_window(model, text, len(model.encode([text])[0]))) == text
    assert classify_texts(model, ["", text, "a"]) == ["Cross"] * 3


@pytest.fixture
def constant_judge(tmp_path):
    """Save a classifier that always predicts its second label, and return its directory."""
    save_model(tmp_path, "distilbert", id2label={"0": "calm", "1": "Cross"})
    weights = load_file(tmp_path / "model.safetensors")
    save_file(weights | {"classifier.bias": np.float32([0, 1e4])}, tmp_path / "model.safetensors")
    return str(tmp_path)


def test_a_judges_labels_have_to_match_the_styles(constant_judge, corpus):
    system = System("s", [Rewrite("cold soup", "negative", "positive", "hot soup")] * 200)
    for labels, message in [
        ("", r"0% of the untouched.*calm, Cross.*--judge-labels"),
        ("calm=negative,cross=positive", r"0\.0% of the untouched sources of s.*swapped"),
        ("calm=positive,Cross=negative", "of the dev split right, and guessing gets 50%"),
    ]:
        with pytest.raises(UserError, match=message):
            evaluate(
                [system], corpus, EvaluationConfig("basic", constant_judge, judge_labels=labels)
            )


@pytest.mark.parametrize(
    ("options", "corrupt_file", "message"),
    [
        ({"model_type": "llama"}, None, "llama, not one of: gpt2"),
        ({"tie_word_embeddings": False}, None, "tie_word_embeddings"),
        ({"n_layer": 3}, None, "h.2.ln_1.weight' is missing"),
        ({}, "model.safetensors", "cannot load"),
        ({}, "config.json", "cannot load"),
    ],
)
def test_a_load_error_names_the_cause(tmp_path, options, corrupt_file, message):
    save_model(tmp_path, "gpt2", **options)
    if corrupt_file:
        (tmp_path / corrupt_file).write_text("corrupt")
    with pytest.raises(UserError, match=message):
        load_pretrained(str(tmp_path))


@pytest.mark.real
def test_bertscore_is_that_of_its_authors_package(real):
    """The expected value is from bert-score 0.3.13, with roberta-large and layer 17."""
    outputs, references = (
        (real / name).read_text(errors="replace").splitlines()[:60]
        for name in ("published/amazon/SST-0.6-0.5.0", "data/amazon/reference.0")
    )
    rewrites = [
        Rewrite("", None, "positive", output, line.split("\t")[1:])
        for output, line in zip(outputs, references, strict=True)
    ]
    config, systems = EvaluationConfig(), [System("SST", rewrites)]
    (score,) = compute_bertscore(config.bertscore_model, config.bertscore_layer, systems)
    assert score.value == pytest.approx(84.368, abs=0.005)
