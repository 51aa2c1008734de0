import csv
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import sst_jax
from sst_jax.cli import evaluate as evaluate_command
from sst_jax.config import Config
from sst_jax.data.sources import load_corpus
from sst_jax.data.words import detokenize, tokenize
from sst_jax.errors import UserError
from sst_jax.evaluation import display, metrics
from sst_jax.evaluation.config import EvaluationConfig
from sst_jax.evaluation.judges import train_tfidf_judge
from sst_jax.evaluation.scores import evaluate
from sst_jax.evaluation.systems import Rewrite, System
from sst_jax.store.files import locate

NOUNS = ["soup", "bread", "staff", "room"]
ADJECTIVES = {"0": "awful", "1": "great", "2": "okay"}
NAMES = ("--style-names", "negative", "positive")
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=25)


def make_sentences(style):
    return [f"the {noun} here was {ADJECTIVES[style]} ." for noun in NOUNS]


def write_lines(path, lines):
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path


def make_corpus(directory, styles="01", splits=("train", "dev", "test")):
    for style in styles:
        for split in splits:
            write_lines(directory / f"{split}.{style}", make_sentences(style))
    return directory


def format_record(**changes):
    fields = {
        "source": make_sentences("0")[0],
        "from": "0",
        "to": "1",
        "output": make_sentences("1")[0],
    }
    return json.dumps(fields | changes)


def write_prefix_files(prefix, first, second):
    write_lines(prefix.with_suffix(".0"), first)
    write_lines(prefix.with_suffix(".1"), second)
    return prefix


def score_rewrites(rewrites, corpus):
    result = evaluate([System("s", rewrites)], corpus, EvaluationConfig(metrics="basic"))
    return json.loads(display.format_json(result))[0]


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    return load_corpus(str(make_corpus(tmp_path_factory.mktemp("corpus"))))


@pytest.fixture
def data(tmp_path):
    directory = make_corpus(tmp_path / "corpus")
    write_prefix_files(directory / "reference0", make_sentences("1"), make_sentences("0"))
    return directory


@pytest.fixture
def run_evaluate(capsys):
    def run_evaluate(*args):
        evaluate_command.main([str(arg) for arg in ("--metrics", "basic", *args)])
        return capsys.readouterr()

    return run_evaluate


@pytest.fixture
def evaluate_json(run_evaluate):
    return lambda *args: json.loads(run_evaluate(*args, "--json").out)


@pytest.fixture
def stub_model(monkeypatch):
    """Make `sst_jax.load` return a stub model that substitutes the target style's adjective."""

    def stub_model(data, styles, style_names=()):
        adjective = dict(zip(styles, ADJECTIVES.values(), strict=False))
        model = SimpleNamespace(
            styles=styles,
            config=Config(data=str(data), style_names=style_names),
            transfer=lambda texts, to, source: [
                text.replace(adjective[source], adjective[to]) for text in texts
            ],
        )
        monkeypatch.setitem(
            vars(sst_jax), "load", lambda run: SimpleNamespace(**vars(model), directory=locate(run))
        )

    return stub_model


def test_perfect_rewrites_and_plain_copies(tmp_path, data, evaluate_json):
    good = write_prefix_files(tmp_path / "good", make_sentences("1"), make_sentences("0"))
    good, copy = evaluate_json("--data", data, good, data / "test")
    columns = ["system", "acc_domain", "ref_bleu", "copies", "stock", "stock_word", "acc_source"]
    assert [good[column] for column in columns] == ["good", 100, 100, 0, 100, "great", 100]
    assert (copy["acc_domain"], copy["copies"], copy["self_bleu"]) == (0, 100, 100)
    assert (copy["stock"], copy["stock_word"]) == (0, "-")
    assert copy["ref_bleu"] == good["self_bleu"] > 50


def test_bleu_follows_its_formula():
    precisions = 5 / 6 * 3 / 5 * 2 / 4 * 1 / 3
    assert metrics.compute_bleu(["a b c d x f"], [["a b c d e f"]]).value == pytest.approx(
        100 * precisions**0.25
    )


def test_a_missing_line_is_an_error(tmp_path, data, run_evaluate):
    short = write_prefix_files(tmp_path / "short", make_sentences("1"), make_sentences("0")[1:])
    with pytest.raises(UserError, match=r"short\.1 has 3 lines, but .* has 4 sentences"):
        run_evaluate("--data", data, short)


@pytest.mark.parametrize(
    ("outputs", "references", "message"),
    [
        (["a"] * 500, [["a"]] * 499, "500 outputs against 499"),
        (["a", "b", "c"], [["a", "b", "c"]] * 2, "one list per sentence, not per annotator"),
        (["ab", "cd"], ["ab", "cd"], "output 1 needs a list of references"),
        ("ab", [["a"], ["b"]], "bare string"),
        ([], [], "no outputs"),
    ],
)
def test_malformed_references_are_errors(outputs, references, message):
    with pytest.raises(UserError, match=message):
        metrics.compute_bleu(outputs, references)


@pytest.mark.parametrize("references", ["a b", [["a"], ["b"]]])
def test_a_rewrite_takes_only_a_list_of_references(references):
    with pytest.raises(UserError, match="a list of references"):
        Rewrite("a", "0", "1", "b", references)


@pytest.mark.parametrize("key", ["references", "reference"])
def test_a_bare_string_in_a_file_is_one_reference(tmp_path, data, evaluate_json, key):
    path = write_lines(tmp_path / "out.jsonl", [format_record(**{key: make_sentences("1")[0]})])
    [row] = evaluate_json("--data", data, path)
    assert (row["system"], row["references"], row["ref_bleu"]) == ("out", 1, 100)


@pytest.mark.parametrize("empty", ["", " \t"])
def test_an_empty_output_is_wrong_regardless_of_the_prediction(empty, corpus):
    assert metrics.compute_accuracy(["a", empty], ["1", "1"], ["1", "1"], "").value == 50
    good = make_sentences("1")[0]
    scores = score_rewrites(
        [Rewrite("awful", "0", "1", out, [good]) for out in (good, empty)], corpus
    )
    assert scores["acc_domain"] == 50
    assert 0 < scores["ref_bleu"] < 50


@pytest.mark.parametrize("count", [0, 1, 4])
def test_any_number_of_references(tmp_path, data, evaluate_json, run_evaluate, count):
    path = write_lines(
        tmp_path / "out.jsonl", [format_record(references=make_sentences("1")[:count])]
    )
    [row] = evaluate_json("--data", data, path)
    assert (row["references"], row["acc_domain"], row["copies"]) == (count, 100, 0)
    assert row["ref_bleu"] == (100 if count else None)
    table = run_evaluate("--data", data, path).out
    assert "self_bleu: nrefs:1|case:lc|tok:words" in table
    assert (f"ref_bleu: nrefs:{count}|case:lc|tok:words" in table) == bool(count)


def test_uneven_references_are_used_and_declared(tmp_path, data, evaluate_json, run_evaluate):
    lines = [format_record(references=make_sentences("1")[:count]) for count in (0, 1, 3)]
    path = write_lines(tmp_path / "out.jsonl", lines)
    [row] = evaluate_json("--data", data, path)
    assert (row["ref_bleu"], row["references"], row["referenced"]) == (100, 3, 2)
    assert row["signatures"]["ref_bleu"].startswith("nrefs:var|")
    assert "|sentences:2/3|" in run_evaluate("--data", data, path).out


@pytest.mark.filterwarnings("error")
def test_case_and_spacing_change_no_score(corpus, caplog):
    # sacrebleu warns about tokenised input from the hundredth line on.
    tokenised, typed = (
        score_rewrites([Rewrite("it 's awful .", "0", "1", out, ["It's good!"])] * 200, corpus)
        for out in ("it 's good .", "It's good.")
    )
    assert tokenised == typed
    assert typed["ref_bleu"] > 0
    assert not caplog.records


@pytest.mark.parametrize(
    "variants",
    [
        ["I can't go.", "i ca n't go .", "I can’t go.", "i can t go .", "i ca n ' t  go ."],
        ['A "so-so" $5 tip', "a `` so - so '' $ 5 tip", "A “so-so” $5 tip"],
        ["_num_ or num_extend", "_ num _ or num _ extend"],
        ["a café", "a\xa0cafe\u0301"],
        ["汤很凉", "汤 很 凉"],
    ],
)
def test_tokenizations_of_one_sentence_have_the_same_tokens(variants):
    assert len({tuple(tokenize(text)) for text in variants}) == 1


def test_pretrained_models_read_detokenized_text():
    typed = "I can't pay $5 (or 10%) for so-so, cold soup!"
    assert detokenize("i ca n't pay $ 5 ( or 10 % ) for so - so , cold soup !") == typed.lower()
    assert detokenize(typed) == typed.lower()


def test_stock_is_that_of_the_worst_direction(corpus):
    rewrites = [Rewrite("x", "0", "1", output) for output in ("x good", "x fine")]
    rewrites += [Rewrite("x", "1", "0", output) for output in ("x is n't", "Isn't, isn't")]
    scores = score_rewrites(rewrites, corpus)
    assert (scores["stock"], scores["stock_word"]) == (100, "isn't")
    assert [direction["stock"] for direction in scores["directions"]] == [50, 100]


@seeded
@given(st.lists(st.tuples(st.text(), st.text(), st.lists(st.text(), max_size=3)), min_size=1))
def test_any_text_gets_scores_in_range(corpus, triples):
    rewrites = [Rewrite(source, None, "1", output, refs) for source, output, refs in triples]
    bounds = [
        bound
        for interval in score_rewrites(rewrites, corpus)["intervals"].values()
        for bound in interval
    ]
    assert len(bounds) >= 8
    assert all(0 <= bound <= 100.001 for bound in bounds)


def test_the_judge_reads_unspaced_text(tmp_path):
    for style, word in ("bad", "很差"), ("good", "很棒"):
        write_lines(tmp_path / f"{style}.txt", [f"{noun}{word}" for noun in "汤饭茶酒"])
    assert train_tfidf_judge(load_corpus(str(tmp_path))).classify(["面很棒", "面很差"]) == [
        "good",
        "bad",
    ]


def test_a_corpus_too_small_for_a_judge(tmp_path):
    write_lines(tmp_path / "a.txt", ["one", "two"])
    write_lines(tmp_path / "b.txt", ["three", "four"])
    with pytest.raises(UserError, match="cannot train a judge"):
        train_tfidf_judge(load_corpus(str(tmp_path)))


def test_named_styles_against_a_numbered_corpus(tmp_path, data, evaluate_json):
    lines = [
        format_record(**{"from": "negative", "to": "positive"}),
        "",
        format_record(**{"from": 0, "to": 1}),
    ]
    path = write_lines(tmp_path / "out.jsonl", lines)
    with pytest.raises(UserError, match=r"line 1: unknown style 'polite'.*--style-names"):
        evaluate_json(
            "--data", data, write_lines(tmp_path / "other.jsonl", [format_record(to="polite")])
        )
    [row] = evaluate_json("--data", data, path, *NAMES)
    assert evaluate_json("--data", data, path)[0]["intervals"] == row["intervals"]
    assert (row["sentences"], row["acc_domain"], row["acc_source"]) == (2, 100, 100)
    assert (
        evaluate_json("--data", data, path, "--style-names", "positive", "negative")[0][
            "acc_source"
        ]
        == 50
    )


def test_the_source_style_may_be_unknown(tmp_path, data, evaluate_json):
    [row] = evaluate_json(
        "--data", data, write_lines(tmp_path / "out.jsonl", [format_record(**{"from": None})])
    )
    assert (row["acc_domain"], row["acc_source"]) == (100, None)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ([], "is empty"),
        ([format_record(), "the soup was great ."], "line 2: .*JSON object"),
        (['{"source": "a", "to": "1"}'], "no column is called 'output'"),
        ([format_record(output=None)], r"line 1: .*\$\.output"),
        ([format_record(references=[["a"], ["b"]])], r"line 1: .*\$\.references"),
        ([format_record(system="a"), format_record(system="b")], "line 2: a second system"),
        ([format_record(to="2")], "unknown style '2'; the corpus has 0, 1"),
    ],
)
def test_bad_json_lines_are_explained(tmp_path, data, run_evaluate, lines, message):
    with pytest.raises(UserError, match=message):
        run_evaluate("--data", data, write_lines(tmp_path / "out.jsonl", lines))


def test_bad_arguments_are_explained(tmp_path, data, run_evaluate):
    three = make_corpus(tmp_path / "three", "012")
    for args, message in [
        (["--data", data], "nothing to score"),
        (["--data", data, *NAMES, data / "test"], "put files before --style-names"),
        ([data / "test"], "--data"),
        (["--data", data, tmp_path / "absent"], "found neither"),
        (["--data", data, data / "test.0"], "give the prefix"),
        (["--data", data, data / "test", data / "test"], "given twice"),
        (["--data", data, data / "test", "--metrics", "bleurt"], "unknown metric 'bleurt'"),
        (["--data", data, data / "test", "--baseline", "best"], "not one of the systems: test"),
        (["--data", data, data / "test", "--report", "out.pdf"], "--report takes a .html"),
        (["--data", data, data / "test", "--encoding", "ansi?"], "unknown encoding"),
        (["--data", three, data / "test"], "two styles and a test split"),
    ]:
        with pytest.raises(UserError, match=message):
            run_evaluate(*args)


def test_systems_with_the_same_name_are_named_by_path(tmp_path, data, evaluate_json):
    paths = [
        str(write_lines(tmp_path / directory / "out.jsonl", [format_record()]))
        for directory in "ab"
    ]
    assert [row["system"] for row in evaluate_json("--data", data, *paths)] == paths


def test_the_table_escapes_names_and_does_not_truncate_them(tmp_path, data, run_evaluate):
    name = "[bold]:smile:" + "long" * 30
    out = run_evaluate(
        "--data", data, write_lines(tmp_path / f"{name}\x1b[2J.jsonl", [format_record()])
    ).out
    header, row = (line.split() for line in out.splitlines()[:2])
    assert dict(zip(header, row, strict=True))["system"] == name + r"\x1b[2J"
    assert "\x1b" not in out


def test_a_model_provides_the_default_corpus_and_style_names(
    data, stub_model, evaluate_json, run_evaluate
):
    stub_model(data, NAMES[1:], NAMES[1:])
    copy, model_row = evaluate_json("--model", "runs/first", data / "test")
    assert (copy["system"], model_row["system"]) == ("test", "first")
    assert (model_row["acc_domain"], model_row["ref_bleu"], model_row["sentences"]) == (100, 100, 8)
    samples, _ = run_evaluate("--model", "runs/first").out.split("system")
    assert "negative  the soup here was awful .\npositive  the soup here was great .\n" in samples
    assert samples.count("\n\n") == 6


def test_a_model_rewrites_dev_into_every_other_style(tmp_path, stub_model, run_evaluate):
    stub_model(make_corpus(tmp_path, "012", ["train", "dev"]), ("0", "1", "2"))
    out, err = run_evaluate("--model", "run", "--json")
    [row] = json.loads(out)
    assert (row["sentences"], row["acc_domain"], row["ref_bleu"]) == (24, 100, None)
    assert "dev split" in err


def test_a_model_of_other_styles_is_refused(data, stub_model, run_evaluate):
    stub_model("synthetic", NAMES[1:])
    with pytest.raises(UserError, match=r"the model has negative, positive.*--style-names"):
        run_evaluate("--model", "run", "--data", data)


def test_swapped_styles_stop_the_report(tmp_path, data, run_evaluate):
    swapped = write_lines(tmp_path / "out.jsonl", [format_record(**{"from": "1", "to": "0"})] * 8)
    with pytest.raises(UserError, match=r"gets 0\.0% of the untouched sources.*swapped"):
        run_evaluate("--data", data, swapped, "--report", tmp_path / "out.html")
    assert not (tmp_path / "out.html").exists()


def test_a_judge_at_chance_accuracy_stops_the_report(corpus):
    rewrites = [Rewrite("a b c", style, "1", "a b d") for style in "01" * 200]
    with pytest.raises(UserError, match=r"50\.0% .* guessing gets 50%"):
        score_rewrites(rewrites, corpus)


def test_two_swapped_styles_of_three_stop_the_report(tmp_path):
    three = load_corpus(str(make_corpus(tmp_path, "012")))
    named = {"0": "1", "1": "0", "2": "2"}
    rewrites = [Rewrite(x, named[s], "2", x) for s in "01222" for x in make_sentences(s) * 10]
    with pytest.raises(UserError, match=r"0\.0% of the untouched '0' sources"):
        score_rewrites(rewrites, three)


def test_sources_left_in_a_file_of_rewrites_are_refused(tmp_path, data, run_evaluate):
    both = [f"{a}\t{b}" for a, b in zip(make_sentences("0"), make_sentences("1"), strict=True)]
    with pytest.raises(UserError, match="each source before a tab"):
        run_evaluate(
            "--data", data, write_prefix_files(tmp_path / "both", both, make_sentences("0"))
        )


def test_combining_marks_do_not_split_words():
    assert tokenize("खाना अच्छा था।") == ["खाना", "अच्छा", "था", "।"]


def test_basic_metrics_are_computed_offline(tmp_path, data, command):
    report = tmp_path / "report.md"
    status, out, err = command(
        "evaluate", "--data", data, data / "test", "--json", "--report", report
    )
    [row] = json.loads(out)
    assert (status, row["copies"], row["ppl"], row["acc_general"]) == (0, 100, None, None)
    assert list(row["missing"]) == ["acc_general", "ppl"]
    assert "ppl is missing: openai-community/gpt2" in err
    assert "could not be downloaded" in report.read_text()


def test_each_sentence_and_direction_has_scores(tmp_path, data, evaluate_json):
    half = write_prefix_files(tmp_path / "half", make_sentences("1"), make_sentences("1"))
    path = tmp_path / "each.jsonl"
    [row] = evaluate_json("--data", data, half, "--by-sentence", path)
    directions = [
        (direction["from"], direction["to"], direction["acc_domain"], direction["copies"])
        for direction in row["directions"]
    ]
    assert directions == [("0", "1", 100, 0), ("1", "0", 0, 100)]
    records = [json.loads(line) for line in path.read_text().splitlines()]
    assert [line["acc_domain"] for line in records] == [100] * 4 + [0] * 4
    assert evaluate_json("--data", data, path) == [row | {"system": "each"}]


def test_another_runs_classifier_can_judge_but_not_its_own(
    tiny_run, tiny_copy, tmp_path, evaluate_json
):
    test = load_corpus("synthetic", NAMES[1:]).dev
    lines = [
        format_record(source=text, output=text, **{"from": label, "to": 1 - label})
        for text, label in zip(test.texts, test.labels, strict=True)
    ]
    copy = write_lines(tmp_path / "copy.jsonl", lines[::10])
    [row] = evaluate_json("--data", "synthetic", copy, "--judge", tiny_run, *NAMES)
    assert row["acc_source"] > 90 > 10 > row["acc_domain"]
    assert row["signatures"]["acc_domain"].startswith("run-classifier@")
    with pytest.raises(UserError, match="the same classifier"):
        evaluate_json("--model", tiny_run, "--judge", tiny_copy)


def test_help_imports_no_slow_libraries():
    code = "import sys, sst_jax.cli.evaluate; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"jax", "sklearn", "sacrebleu"} & set(modules)


@pytest.mark.real
@pytest.mark.parametrize(
    ("corpus", "systems", "metrics"),
    [
        ("yelp", ["SST-0.7-0.5"], "acc_general,ppl"),
        ("yelp", ["InputCopy", "ChatGPT", "B-GST"], "basic"),
        ("amazon", ["SST-0.6-0.5", "ChatGPT", "LEWIS"], "basic"),
    ],
)
def test_published_systems_get_their_published_scores(
    real, evaluate_json, corpus, systems, metrics
):
    directory = real / "published"
    lines = (directory / f"{corpus}.tsv").read_text().splitlines()
    published = {row["system"]: row for row in csv.DictReader(lines, delimiter="\t")}
    prefixes = [directory / corpus / name for name in systems]
    result = evaluate_json("--data", real / "data" / corpus, *prefixes, "--metrics", metrics)
    columns = ["acc_domain", "ref_bleu", "self_bleu", "copies", "stock"]
    for name, row in zip(systems, result, strict=True):
        assert row["stock_word"] == published[name]["stock_word"]
        for column in columns + ["acc_general"] * (metrics != "basic"):
            assert row[column] == pytest.approx(float(published[name][column]), abs=0.2), column
        if metrics != "basic":
            assert row["ppl"] == pytest.approx(float(published[name]["ppl"]), rel=0.01)
