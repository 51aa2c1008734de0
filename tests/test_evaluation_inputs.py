"""The files that `evaluate` and `rate export` read, and those that they must not overwrite."""

import gzip
import json
import random
import shutil
from pathlib import Path

import pytest

from sst_jax.cli.inputs import Inputs
from sst_jax.config import Config
from sst_jax.data.references import read_pairs
from sst_jax.data.sources import load_corpus
from sst_jax.errors import UserError
from sst_jax.evaluation.rewrite import Rewrite
from sst_jax.evaluation.systems import read_system

STYLES = "negative", "positive"
ADJECTIVES = "awful", "great"
RECORD = {"source": "bad café", "from": "negative", "to": "positive", "output": "good café"}
EXPECTED = Rewrite("bad café", *STYLES, "good café", ["fine café"])
FIXTURE_RUN = Path(__file__).parent / "fixtures/format-1"


def generate_sentences(label, adjective, count=20):
    rng = random.Random(label)
    vocabulary = [f"word{index}" for index in range(100)]
    return [f"the {' '.join(rng.sample(vocabulary, 5))} was {adjective}" for _ in range(count)]


SOURCES = [generate_sentences(label, ADJECTIVES[label]) for label in range(2)]
OUTPUTS = [generate_sentences(label, ADJECTIVES[1 - label]) for label in range(2)]


def write_prefix(prefix, line_lists, encoding="utf-8"):
    for label, lines in enumerate(line_lists):
        Path(f"{prefix}.{label}").write_text("".join(f"{line}\n" for line in lines), encoding)


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("corpus").mkdir()
    for split in "train", "dev", "test":
        write_prefix(f"corpus/{split}", SOURCES)
    for prefix in "a", "b", "corpus/reference0":
        write_prefix(prefix, OUTPUTS)
    Path("c.jsonl").write_text(json.dumps(RECORD))


@pytest.fixture
def evaluate(command):
    return lambda *arguments: command(
        "evaluate", "--metrics", "basic", "--json", "--data", "corpus", *arguments
    )


def read_rewrites(path, **options):
    return read_system(path, load_corpus("corpus", STYLES), STYLES, **options).rewrites


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("s.jsonl", json.dumps(RECORD | {"References": ["fine café"]})),
        ("s.jsonl", json.dumps(RECORD | {"from": "NEGATIVE", "to": 1.0, "reference": "fine café"})),
        ("s.jsonl.gz", "\ufeff" + json.dumps(RECORD | {"references": "fine café"}) + "\r\n\r\n"),
        ("s.csv", "Source;From;To;Output;Reference\nbad café;0;Positive ;good café;fine café\n"),
        ("s.csv", "source,from,to,output,references\nbad café,0,1,good café,['fine café']\n"),
    ],
)
def test_equivalent_tables_give_the_same_rewrites(name, content):
    Path(name).write_bytes((gzip.compress if name.endswith(".gz") else bytes)(content.encode()))
    assert read_rewrites(name) == [EXPECTED]


def test_an_unpaired_surrogate_is_reported_with_its_line():
    Path("s.jsonl").write_text(json.dumps(RECORD | {"output": "cut \ud83d"}))
    with pytest.raises(UserError, match=r"s\.jsonl, line 1: .*surrogate"):
        read_rewrites("s.jsonl")


@pytest.mark.parametrize("prefix", ["a", "corpus/reference0", "corpus/test"])
def test_blank_lines_at_the_end_of_a_file_are_ignored(prefix):
    expected = read_rewrites("a")
    with Path(f"{prefix}.0").open("a") as file:
        file.write("\n \n")
    assert read_rewrites("a") == expected


def test_an_empty_last_output_is_kept():
    write_prefix("a", [[*OUTPUTS[0][:-1], "", ""], OUTPUTS[1]])
    assert [rewrite.output for rewrite in read_rewrites("a")] == [*OUTPUTS[0][:-1], "", *OUTPUTS[1]]


def test_a_record_without_a_source_is_skipped_only_if_it_has_no_output():
    records = [RECORD, RECORD | {"source": "", "output": ""}, RECORD | {"source": ""}]
    Path("s.jsonl").write_text("\n".join(map(json.dumps, records[:2])))
    assert len(read_rewrites("s.jsonl")) == 1
    Path("s.jsonl").write_text("\n".join(map(json.dumps, records)))
    with pytest.raises(UserError, match=r"line 3: .*source is empty"):
        read_rewrites("s.jsonl")


def test_paired_references_may_have_a_spreadsheets_quoting():
    Path("pairs").write_text('"a ""b"", c"\t"d, e"\n"f, g"\t"h"\n')
    assert read_pairs(Path("pairs"), ['a "b", c', '"f, g"'], "utf-8") == [["d, e"], ["h"]]


def test_references_are_decoded_strictly(evaluate):
    write_prefix("corpus/reference0", [[*OUTPUTS[0][:-1], "café"], OUTPUTS[1]], "cp1252")
    status, _, stderr = evaluate("a")
    assert status == 1 and "reference0.0, line 20: invalid UTF-8" in stderr
    assert evaluate("a", "--encoding", "cp1252")[0] == 0
    assert load_corpus("corpus", encoding="cp1252").references[19] == ["café"]


def test_systems_and_corpus_can_differ_in_encoding(evaluate):
    expected = evaluate("a")[1]
    write_prefix("a", OUTPUTS, "utf-16")
    assert "a.0, line 1" in evaluate("a")[2]
    assert "--data-encoding" in evaluate("a", "--encoding", "utf-16")[2]
    assert evaluate("a", "--encoding", "utf-16", "--data-encoding", "utf-8")[1] == expected


@pytest.mark.parametrize(
    ("prefix", "line_lists", "message"),
    [
        ("a", OUTPUTS[::-1], "a.0 and .1 are swapped"),
        ("a", [OUTPUTS[1][:15], OUTPUTS[0]], "a.0 and .1 are swapped"),
        ("a", [OUTPUTS[0], OUTPUTS[0]], "a.1 contains rewrites of the '0' test sentences"),
        ("a", [[*OUTPUTS[0][:7], *OUTPUTS[0][8:], ""], OUTPUTS[1]], "a.0, line 8: this is the"),
        ("a", [["output", *OUTPUTS[0][:-1]], OUTPUTS[1]], "line 2: this is the rewrite of test"),
        ("corpus/reference0", OUTPUTS[::-1], "the two files are swapped"),
    ],
)
def test_lines_paired_with_the_wrong_sources_are_refused(evaluate, prefix, line_lists, message):
    write_prefix(prefix, line_lists)
    status, stdout, stderr = evaluate("a")
    assert (status, stdout) == (1, "") and message in stderr


def test_a_few_shifted_lines_are_scored_and_reported(capsys):
    sources = [generate_sentences(label, "fine", 100) for label in range(2)]
    write_prefix("corpus/test", sources)
    write_prefix("corpus/reference0", sources)
    write_prefix("a", [[*sources[0][1:7], *sources[0][6:]], sources[1]])
    assert len(read_rewrites("a")) == 200
    assert "a.0, line 1: this is the rewrite of test line 2" in capsys.readouterr().err


def test_a_system_that_ignores_its_sources_is_scored():
    write_prefix("a", [generate_sentences(2, "great"), [""] * 20])
    assert len(read_rewrites("a")) == 40


@pytest.mark.parametrize("name", ["evaluate", "rate export --out study"])
@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--style-names negative positive c.jsonl", "including the system c.jsonl"),
        ("--style-names negative b", "including the system b"),
        ("--style-names negative positive absent", "3 names"),
        ("--table.styles negative=0 positive=1 b", "including the system b"),
        ("--table.styles negative=0 positive=1", "do not apply"),
    ],
)
def test_a_list_flag_does_not_absorb_a_system(command, name, flags, message):
    status, _, stderr = command(*name.split(), "--data", "corpus", "a", *flags.split())
    assert status == 1 and message in stderr and not Path("study").exists()


@pytest.mark.parametrize("name", ["train tiny", "sweep alpha-beta"])
@pytest.mark.parametrize(
    ("flags", "message"),
    [("corpus --style-names a b c", "3 names"), ("named --style-names a b", "does not apply")],
)
def test_unused_style_names_are_refused_before_training(command, name, flags, message):
    Path("named").mkdir()
    for style, label in zip(STYLES, "01", strict=True):
        for split in "train", "test":
            shutil.copy(f"corpus/{split}.{label}", f"named/{split}.{style}")
    status, _, stderr = command(*name.split(), "--out", "run", "--data", *flags.split())
    assert status == 1 and message in stderr and not Path("run").exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("c.jsonl --by-sentence corpus/../c.jsonl", "is the input"),
        ("c.jsonl --data corpus.jsonl --by-sentence corpus.jsonl", "is the input"),
        ("a --report output.md", "is the input a.0"),
        ("a --report test.md", "is the input"),
        ("a --language-model lm --report lm/config.json", "is the input"),
        ("a --report read-only.md", "read-only"),
        ("--model run --report run/run.json", "belongs to the run"),
        ("a --by-sentence run/metrics.jsonl", "belongs to the run"),
    ],
)
def test_evaluate_never_overwrites_a_protected_file(evaluate, flags, message):
    shutil.copytree(FIXTURE_RUN, "run")
    Path("lm").mkdir()
    for name in "corpus.jsonl", "lm/config.json", "read-only.md":
        Path(name).write_text("{}")
    Path("read-only.md").chmod(0o444)
    Path("output.md").hardlink_to("a.0")
    Path("test.md").hardlink_to("corpus/test.0")
    path = Path(flags.split()[-1])
    content = path.read_bytes()
    status, stdout, stderr = evaluate(*flags.split())
    assert (status, stdout, path.read_bytes()) == (1, "", content) and message in stderr


def test_an_older_run_is_scored_on_the_corpus_that_it_was_trained_on():
    Path("stars").mkdir()
    for stars, lines in zip("15", SOURCES, strict=True):
        Path(f"stars/train.{stars}").write_text("\n".join(lines))
    expected = load_corpus("stars", STYLES, legacy=True)
    run = Path(shutil.copytree(FIXTURE_RUN, "run"))
    record = json.loads((run / "run.json").read_text())
    record |= {"corpus": expected.fingerprint, "styles": expected.styles}
    (run / "run.json").write_text(json.dumps(record))
    corpus, _ = Inputs().load(Config(data="stars", style_names=STYLES), run)
    assert corpus == expected != load_corpus("stars", STYLES)


def test_bench_never_overwrites_a_read_only_plot(command):
    Path("rates.png").touch(0o444)
    assert "read-only" in command("bench", "--plot", "rates.png")[2]


@pytest.mark.real
def test_the_published_reference_that_is_not_utf8_is_corrected(real):
    assert "décor" in load_corpus(str(real / "data/yelp")).references[28][2]
