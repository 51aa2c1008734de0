"""Training an adapter for a tiny language model, and rewriting with it."""

import json
import shutil
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fake_llama import make_weights, write_llama, write_pairs
from safetensors.numpy import load_file
from small_runs import contents, records, weights

import sst_jax
from sst_jax.bench.cases import Case
from sst_jax.bench.inputs import make_random_corpus
from sst_jax.configure import load_config, override
from sst_jax.data.tokens import END, Ragged
from sst_jax.methods.llm import rewrites
from sst_jax.methods.llm.generator import PromptedGenerator
from sst_jax.methods.llm.tasks import FrozenWeights, Pairs, make_adapter_task, make_tasks
from sst_jax.methods.llm.template import Template
from sst_jax.methods.style_loss.config import NO_STYLE_LOSS
from sst_jax.pretrained.llama import load_llama
from sst_jax.pretrained.lora import apply_adapter, init_adapter
from sst_jax.store.weights import load_weights
from sst_jax.training.parallel import BatchIndices
from sst_jax.training.task import StepContext

SMALL = {"length_buckets": 1, "dev_sentences": 4, "tokenizer.vocab_size": 1000}
SMALL |= {"classifier": {"width": 8, "filters": 8, "windows": [1], "train.steps": 100}}
SMALL |= {"classifier.train.learning_rate": 0.05}
TERMS = "cycle", "back_translation", "language_model", "adversarial", "policy_gradient", "content"


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return write_llama(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="module")
def llama(base):
    model = load_llama(str(base))
    return model._replace(module=model.module.clone(dtype=jnp.float32))


@pytest.fixture(scope="module")
def paired_settings(base, tmp_path_factory):
    settings = SMALL | write_pairs(tmp_path_factory.mktemp("pairs") / "pairs.tsv")
    schedule = {"steps": 100, "learning_rate": 0.03, "checkpoint_every": 50}
    return settings | {"pretrained": base, "targets": ["positive"], "adapter": schedule}


@pytest.fixture(scope="module")
def run(paired_settings, tmp_path_factory):
    sst_jax.train("llm", directory := tmp_path_factory.mktemp("adapter") / "run", paired_settings)
    return directory


def make_random_adapter(module):
    rng, shapes = np.random.default_rng(0), init_adapter(module, 2, 0)
    return {key: rng.normal(0, 0.2, x.shape).astype(np.float32) for key, x in shapes.items()}


def test_an_adapter_adds_b_times_a_to_the_checkpoints_weight_of_the_same_name(llama):
    adapter, deltas = make_random_adapter(llama.module), {}
    for name in filter(lambda name: "_proj" in name, make_weights()):
        key = f"base_model.model.{name.removesuffix('.weight')}.lora_{{}}.weight"
        deltas[name.split(".")[-2][:-5]] = (adapter[key.format("B")] @ adapter[key.format("A")]).T
    assert len(adapter) == 2 * len(deltas) == 14
    merged = jax.tree.map(np.float32, llama.params)
    modules = {"self_qkv": "q k v", "self_out": "o", "gate": "gate", "expand": "up"}
    for name, parts in (modules | {"contract": "down"}).items():
        merged["stack"]["layers_0"][name]["kernel"] += np.hstack([deltas[x] for x in parts.split()])
    apply, tokens = jax.jit(llama.module.apply), np.arange(6)[None]
    actual = apply(apply_adapter(llama, adapter).variables, tokens)
    np.testing.assert_allclose(actual, apply({"params": merged}, tokens), atol=1e-4)


def test_the_packed_loss_is_that_of_each_rewrite_and_its_line_break(llama):
    config, data = load_config("llm"), make_random_corpus(Case("", 2, 4, "", 1), 300)
    pairs = Pairs([[0, 3, 9, 9], [7]], [[3], [0, 8, 5]], np.array([0, 1]))
    arguments = config.adapter, NO_STYLE_LOSS, 0, None, lambda: FrozenWeights(llama.params)
    task = make_adapter_task(config, data, llama, pairs, *arguments)
    rows, adapter = np.array([0, 1, -1]), make_random_adapter(llama.module)
    batch = task.collate_fn(BatchIndices(rows, rows, 0, 1))
    loss = jax.jit(task.loss_fn)(adapter, batch, StepContext(0, None, task.frozen_fn()))["loss"]

    (prefix, suffixes, stop_id), expected = Template.from_styles(llama.tokenizer, "ab"), 0
    for source, rewrite, style in zip(*pairs, strict=True):
        tokens, labels = [*prefix, *source, *suffixes[style], *rewrite], [*rewrite, stop_id]
        variables = apply_adapter(llama, adapter).variables
        logits = jax.jit(llama.module.apply)(variables, np.resize(tokens, (1, 12)))[0]
        log_probs = np.array(jax.nn.log_softmax(logits))[len(tokens) - len(labels) :]
        expected -= log_probs[np.arange(len(labels)), labels].sum()
    assert (loss.total, loss.weight) == pytest.approx((expected, 6), rel=1e-4)


def test_the_generator_equals_the_model_on_its_prompt_however_it_decodes(llama):
    template, token_ids = (
        Template((9,), ((10, 11, 12), (13,)), 20),
        np.array([-1] * 3 + [20, 50, 60]),
    )
    source, target = np.array([[4, 5, 4], [5, END, 0]]), np.array([[5, 4], [4, END]])

    @jax.jit
    def compute_logits(variables):
        generator = PromptedGenerator(llama.module.bind(variables), template, jnp.array(token_ids))
        first, state = generator.prefill_cache(source, jnp.eye(2), 2)
        second, _ = generator.make_step_fn()(state, jax.nn.one_hot(target[:, 0], 6))
        soft = generator(jax.nn.one_hot(source, 6), jnp.eye(2), target)
        tokens = jnp.array([[9, 50, 60, 50, 10, 11, 12, 60], [9, 60, 13, 50, 0, 0, 0, 0]])
        whole = generator.llama(tokens)[..., token_ids]
        expected = jnp.stack([whole[0, 6:], whole[1, 2:4]])
        return expected, generator(source, jnp.eye(2), target), soft, jnp.stack([first, second], 1)

    expected, *results = map(np.array, compute_logits(llama.variables))
    for logits in results:
        np.testing.assert_allclose(logits[..., END:], expected[..., END:], atol=1e-4)
        assert logits[..., :END].max() <= -100


def test_the_examples_are_similar_sentences_with_different_edits():
    first = Ragged.from_rows([[1, 2, 3, 10], [4, 5, 6, 7, 10], [1, 4, 12], [8, 9]])
    second = Ragged.from_rows([[1, 4, 13], [4, 5, 6, 7, 11], [1, 2, 3, 11], [8, 9]])
    assert rewrites.find_similar_pairs(first, second, 2) == [(1, 1), (2, 0)]


def test_a_run_learns_and_saves_only_an_adapter_in_pefts_format(run, base):
    losses, directory = records(run, "loss"), run / "stages/adapter"
    assert losses["adapter", 100] < 0.8 * losses["adapter", 50]
    assert ("adapter", 100) in records(run, "dev/copy_score")
    files = sorted(path.name for path in directory.iterdir() if path.is_file())
    assert files == ["adapter_config.json", "adapter_model.safetensors"]
    config = json.loads((directory / files[0]).read_text())
    assert (config["peft_type"], config["r"], config["lora_alpha"]) == ("LORA", 8, 8)
    assert config["base_model_name_or_path"] == base.name and len(config["target_modules"]) == 7
    key = "base_model.model.model.layers.0.self_attn.k_proj.lora_B.weight"
    assert load_file(directory / files[1])[key].shape == (16, 8)
    metadata = (directory / "checkpoints/100/state/_METADATA").read_text()
    assert "lora_B" in metadata and "kernel" not in metadata


def test_an_export_rewrites_as_its_run_does_given_the_base_model(run, base, tmp_path, command):
    model, texts = sst_jax.load(run), ["The soup was cold.", "", "The staff was rude."]
    outputs = model.transfer(texts, "positive", "negative")
    assert outputs[0] != texts[0] and outputs[0][0].isupper() and outputs[1] == ""
    with pytest.raises(sst_jax.UserError, match="not trained to write negative"):
        model.transfer(texts, "negative", "positive")
    sst_jax.export(run, export := tmp_path / "export")
    assert not any(str(base).encode() in content for content in contents(export).values())
    flags = "transfer", "--model", export, "--from", "negative", "--to", "positive", *texts
    assert command(*flags, "--pretrained", base)[:2] == (0, "\n".join([*outputs, ""]))
    assert "--pretrained" in command(*flags)[2]
    (base.copy(tmp_path / "other") / "vocab.txt").write_text("changed")
    with pytest.raises(sst_jax.UserError, match="not those of the adapter's base model"):
        sst_jax.load(run, pretrained=tmp_path / "other")


def test_evaluate_rewrites_only_into_the_targets(run, tmp_path, command):
    path = tmp_path / "rewrites.jsonl"
    assert command("evaluate", "--model", run, "--by-sentence", path)[0] == 0
    assert {json.loads(line)["to"] for line in path.read_text().splitlines()} == {"positive"}


def test_replaced_and_halved_weights_are_saved_in_pefts_file(run, tmp_path):
    model = sst_jax.load(run)
    ones = jax.tree.map(np.ones_like, model.params["adapter"])
    model.replace_params({"adapter": ones}).save_pretrained(tmp_path / "ones")
    sst_jax.export(tmp_path / "ones", tmp_path / "half", half=True)
    (file,) = (tmp_path / "half/stages/adapter").glob("*.safetensors")
    assert {(x.dtype.name, x.min()) for x in load_file(file).values()} == {("float16", 1)}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"style_loss.terms.content": {"weight": 1, "reference": "kept"}}, "deletes no tokens"),
        ({"style_loss.terms.cycle.weight": 1, "parallel": True}, "only to an unpaired corpus"),
        ({"targets": ["positive"]}, "only to a paired corpus"),
    ],
)
def test_a_setting_that_cannot_apply_is_refused_before_any_download(tmp_path, settings, message):
    with pytest.raises(sst_jax.UserError, match=message):
        sst_jax.train("llm", tmp_path / "run", settings, data="synthetic")


@pytest.mark.parametrize("rollout", ["sampled", "free-running"])
def test_every_built_in_term_can_be_differentiated(base, rollout):
    terms = {name: {"weight": 1} for name in TERMS}
    settings = SMALL | {"pretrained": base, "style_loss": {"rollout": rollout, "terms": terms}}
    data, rows = make_random_corpus(Case("", 4, 4, "", 1), 300), np.arange(4)
    task = make_tasks(override(load_config("llm"), settings), data)["adapter"]
    batch, names = task.collate_fn(BatchIndices(rows, rows, 0, 1)), set()

    def compute_total(params):
        context = StepContext(0, jax.random.key(0), task.frozen_fn())
        sampled = task.sample_fn(params, batch, context) if task.sample_fn else batch
        names.update(losses := task.loss_fn(params, sampled, context))
        return sum(loss.total for loss in losses.values())

    jax.eval_shape(jax.grad(compute_total), jax.eval_shape(task.init_fn))
    assert names >= {"reconstruction", "style", *TERMS}


@pytest.mark.slow
def test_an_unpaired_run_filters_its_rewrites_and_resumes(base, tmp_path, monkeypatch):
    requests = []

    def make_prompts(_model, direction):
        """Only a second proposal differs from its source: by one word, or entirely."""
        old, new = ("good", "bad") if direction.target == "negative" else ("bad", "good")

        def propose_rewrites(texts, biases):
            requests.extend(texts)
            rewritten = [text.replace(old, new) if old in text else new for text in texts]
            return rewritten if biases[0] < 0 else texts

        assert len(direction.pairs) == rewrites.EXAMPLE_COUNT
        return SimpleNamespace(propose_rewrites=propose_rewrites)

    monkeypatch.setattr(rewrites, "Prompts", make_prompts)
    settings = SMALL | {"pretrained": base, "data": "synthetic", "rewrites.sentences": 600}
    settings |= {"style_names": ["negative", "positive"], "style_loss.sample_interval": 2}
    settings |= {"supervised.steps": 0, "adapter": {"steps": 8, "checkpoint_every": 4}}
    settings |= {"rewrites.min_probability": 0.6}
    tokenizer = sst_jax.train("llm", run := tmp_path / "run", settings).tokenizer
    part = load_weights(run / "stages/rewrites", "0.safetensors")
    kept = tokenizer.decode(Ragged(part["values"], part["bounds"]).tolist())
    assert kept and all("good" in text and text != "good" for text in kept)
    expected, style_losses = weights(run, "adapter"), records(run, "style")
    assert style_losses["adapter", 8] > 0

    (run / "stages/adapter/adapter_model.safetensors").unlink()
    shutil.rmtree(run / "stages/adapter/checkpoints/8")
    (run / "stages/rewrites/1.safetensors").unlink()
    requests.clear()
    sst_jax.train("llm", run, settings)
    assert 0 < len(requests) <= 2 * 50  # That part's sentences, in two attempts.
    np.testing.assert_equal(weights(run, "adapter"), expected)


def test_a_plan_counts_only_the_adapter_and_the_classifier(run, paired_settings):
    plan = sst_jax.plan("llm", paired_settings)
    assert [stage.name for stage in plan.stages] == ["tokens", "classifier", "adapter"]
    leaves = jax.tree.leaves([weights(run, name) for name in ("classifier", "adapter")])
    assert plan.parameter_count == sum(leaf.size for leaf in leaves)
