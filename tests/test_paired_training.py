"""Training fill and fill-bart on pairs."""

import itertools
import json

import jax
import numpy as np
import pytest
from fake_bart import write_bart
from small_runs import records
from test_pretrained import save_model

import sst_jax
from sst_jax.config import Schedule, TransformerConfig, flatten_identity
from sst_jax.configure import load_config, override
from sst_jax.data.bpe import BpeTokenizer, train_bpe
from sst_jax.data.corpus import Corpus, Split
from sst_jax.data.synthetic import generate_corpus
from sst_jax.data.tokens import END, Ragged
from sst_jax.methods.fill import lexicon
from sst_jax.methods.fill.augmentation import perturb_shared_words
from sst_jax.methods.fill.editor import PointerEditor, TrainedEditor, search_edits
from sst_jax.methods.fill.pretrained_encoder import PretrainedEncoder
from sst_jax.pretrained.hub import load_pretrained
from sst_jax.training.dev import compute_bleu
from sst_jax.training.paired import detect_shared_conventions
from sst_jax.training.pairs import init_generator_params
from sst_jax.training.task import TrainingTask

SIZE = {"width": 32, "heads": 2, "feed_forward": 64, "encoder_layers": 1, "decoder_layers": 1}
SMALL = {
    "table.columns": ["negative", "positive"],
    "classifier": {"width": 8, "filters": 8, "windows": [1], "train.steps": 100},
    "length_buckets": 1,
    "transfer.beams": 2,
    "paired.train": {"steps": 500, "batch_size": 32, "learning_rate": 1e-2},
}


@pytest.mark.parametrize(("cased_count", "is_lowercase"), [(6, True), (10, False)])
def test_case_is_a_style_only_if_its_writers_are_consistent(cased_count, is_lowercase):
    rewrites = ["It's fine."] * cased_count + ["it 's fine ."] * (10 - cased_count)
    split = Split(["it 's rubbish ."] * 10 + rewrites, [0] * 10 + [1] * 10)
    conventions = detect_shared_conventions(Corpus(("a", "b"), split, split, split, []))
    assert (conventions.lowercase, conventions.tokenised) == (is_lowercase, True)


def test_bleu_takes_any_number_of_references_for_each_sentence():
    outputs, references = ["a b c d", "e f g h"], [["x y z w", "a b c d"], ["e f g h"]]
    assert compute_bleu(outputs, references) == pytest.approx(100)


def test_perturbation_changes_shared_words_on_both_sides_and_never_an_edit():
    shared = np.arange(10, 810).reshape(100, 8)
    sources, rewrites = (Ragged.from_padded(np.insert(shared, 3, x, axis=1)) for x in (5, 6))
    rng, starts_word = np.random.default_rng(0), np.ones(1000, bool)
    old, new = perturb_shared_words(sources, rewrites, starts_word, 0.3, rng)
    assert np.array_equal(old.bounds, new.bounds)
    assert old.values[old.values != new.values].tolist() == [5] * 100
    kept = sum(len(set(a) & set(b)) for a, b in zip(old.tolist(), shared.tolist(), strict=True))
    assert kept == pytest.approx(0.7 * shared.size, rel=0.1) and len(old.values) < 900
    assert (
        perturb_shared_words(sources, rewrites, starts_word, 0, rng)[0].tolist() == sources.tolist()
    )


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    """The 100 negative test sentences of the synthetic corpus, and two rows that teach nothing."""
    style = next(iter(generate_corpus().values()))
    rows = list(zip(style.test, itertools.chain(*style.references), strict=True))
    rows += [("the same .", "the same ."), ("bad " * 60, "good " * 60)]
    path = tmp_path_factory.mktemp("pairs") / "pairs.tsv"
    path.write_text("negative\tpositive\n" + "".join(f"{a}\t{b}\n" for a, b in rows))
    return path


@pytest.mark.slow
def test_fill_learns_from_a_hundred_pairs(table, tmp_path, command):
    run, tagger = tmp_path / "run", {"model": SIZE, "train.steps": 20}
    model = sst_jax.train(
        "fill",
        run,
        SMALL | {"paired.model": SIZE, "paired.unchanged": 0.2, "paired.coverage": 0.9},
        tagger=tagger,
        data=table,
    )
    assert records(run, "dev/score")["editor", 500] > records(run, "dev/copy_score")["editor", 500]
    dropped = map(json.loads, (run / "dropped-pairs.jsonl").read_text().splitlines())
    assert sorted(record["reason"][:9] for record in dropped) == ["more than"] * 2
    edited, neutral = model.report(
        [table.read_text().splitlines()[1].split("\t")[0], "the same ."],
        "positive",
        "negative",
        min_acceptability=0.05,
    )
    assert (edited.sentences[0].status, neutral.output) == ("moved", "the same .")

    sst_jax.export(run, tmp_path / "export")
    assert not list((tmp_path / "export").rglob("*pairs*"))
    assert (tmp_path / "export/stages/lexicon").is_dir()
    text = table.read_text().splitlines()[1].split("\t")[0]
    exported = sst_jax.load(tmp_path / "export").transfer(text, "positive", "negative")
    assert exported == model.transfer(text, "positive", "negative") != text

    status, output, _ = command("evaluate", "--model", run, "--metrics", "basic", "--json")
    assert status == 0 and "ref_bleu" in output


@pytest.mark.slow
def test_fill_bart_trains_on_pairs_and_its_export_loads(table, tmp_path):
    changes = SMALL | {"bart": str(write_bart(tmp_path)), "paired.train": {"steps": 5}}
    model = sst_jax.train("fill-bart", tmp_path / "run", changes, data=table)
    assert set(model.params) == {"classifier", "editor"}
    sst_jax.export(tmp_path / "run", tmp_path / "export")
    assert sst_jax.load(tmp_path / "export").styles == ("negative", "positive")


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    save_model(directory := tmp_path_factory.mktemp("private") / "bert", "bert")
    return str(directory)


ENCODER_SIZE = {"width": 8, "feed_forward": 12, "norm": "post", "activation": "gelu"}


def test_a_pretrained_encoder_gives_the_editor_its_layers_and_a_vector_for_each_token(encoder):
    tokenizer = BpeTokenizer(train_bpe(["ab ba"], 300, tokenised=True))
    config = override(
        load_config("fill"), SMALL | {"paired.encoder": encoder, "paired.model": SIZE}
    )
    task = TrainingTask(lambda: {"positions": np.zeros((5, 8))}, None, None, None, Schedule())

    def init_params(settings):
        return PretrainedEncoder(settings, tokenizer).make_warm_starts()[0].apply(task).init_fn()

    with pytest.raises(
        sst_jax.UserError, match=r"give --paired.model.width 8 --paired.model.feed-"
    ):
        init_params(config.paired)
    params = init_params(override(config, {"paired.model": ENCODER_SIZE}).paired)
    expected = load_pretrained(encoder, 1).params["stack"]
    assert jax.tree.all(jax.tree.map(np.array_equal, params["encoder"], expected))
    ((first, second),) = tokenizer.encode(["ab ba"])
    assert params["tokens"].shape == (tokenizer.vocab_size + 5, 8)
    assert not np.allclose(params["tokens"][first], params["tokens"][second])


def test_a_pointer_editor_decodes_beams_as_it_scores_whole_scripts():
    module = PointerEditor(TransformerConfig(**SIZE), 30, 10, style_count=2)
    params = init_generator_params(module, 0)
    source, style = np.array([[5, 6, 7, 8], [9, 5, 0, 0]]), np.array([0, 1])
    batch = source, style, np.array([10, 10]), np.arange(20) > 3
    params["tokens"] = params["tokens"].at[END].multiply(4)  # so that scripts end
    scripts, log_probs = search_edits(module, params, *batch, 0.0, None, 3, 10)
    rows = np.flatnonzero((scripts := np.reshape(scripts, (6, 10))).any(axis=1))
    editor = TrainedEditor(module, params, None)
    inputs = (Ragged.from_padded(x[rows]) for x in (source.repeat(3, 0), scripts))
    scores = editor.compute_log_probs(*inputs, style.repeat(3)[rows])
    assert len(rows)
    np.testing.assert_allclose(scores, np.ravel(log_probs)[rows], atol=1e-3)


def test_a_lexicon_has_the_most_inserted_tokens(monkeypatch):
    monkeypatch.setattr(lexicon, "MIN_LEXICON_SIZE", 1)
    sources = Ragged.from_rows([[4, 5]] * 4)
    rewrites = Ragged.from_rows([[4, 8], [4, 8], [8, 5], [4, 6]])
    for coverage, expected in (0.7, [8]), (0.9, [6, 8]):
        tokens = lexicon.select_lexicon(sources, rewrites, np.ones(9, bool), np.zeros(9), coverage)
        assert tokens.tolist() == [0, 1, 2, 3, *expected]


def test_a_run_from_before_pointer_reading_keeps_its_identity():
    config = load_config("fill")
    assert flatten_identity(config)["paired.reads_pointers"]
    assert "paired.noise" not in flatten_identity(
        override(config, {"paired.reads_pointers": False})
    )
