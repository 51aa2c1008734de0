"""Reading paired corpora, in the layouts of published ones. All the text here is made up."""

import json
import random

import pytest

from sst_jax import UserError
from sst_jax.config import TableConfig
from sst_jax.data.sources import list_source_files, load_corpus
from sst_jax.evaluation.systems import read_system, run_model

COLUMNS = TableConfig(columns=("rude=rude", "polite=polite1,polite2"))


def make_lines(tag, count=40, offset=0):
    """Line n has the same three words whatever the `tag`."""
    return [f"{tag} a{n} b{n} c{n}" for n in range(offset, offset + count)]


def write_files(directory, files):
    for name, lines in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return str(directory)


def make_rows(count=40, offset=0):
    columns = (make_lines(tag, count, offset) for tag in ("oi", "please", "kindly"))
    return ["\t".join(cells) for cells in zip(*columns, strict=True)]


def load_table(tmp_path, rows, table=COLUMNS, header=("rude\tpolite1\tpolite2",)):
    write_files(tmp_path, {"pairs.tsv": [*header, *rows]})
    return load_corpus(str(tmp_path / "pairs.tsv"), table=table)


def list_pairs(corpus, split):
    texts = getattr(corpus, split).texts
    return [(texts[pair.source_index], pair.text) for pair in corpus.pairs[split]]


def list_directions(corpus, split):
    """Return the tags of each pair's sides, after checking that they are the same sentence."""
    pairs = [[side.split(" ", 1) for side in pair] for pair in list_pairs(corpus, split)]
    assert all(source[1] == rewrite[1] for source, rewrite in pairs)
    return {f"{source[0]}>{rewrite[0]}" for source, rewrite in pairs}


def test_a_table_trains_both_directions_and_scores_the_one_with_references(tmp_path):
    corpus = load_table(tmp_path, make_rows())
    assert corpus.styles == ("rude", "polite")
    assert list_directions(corpus, "train") == {"oi>please", "oi>kindly", "please>oi"}
    assert list_directions(corpus, "dev") == {"oi>please", "oi>kindly"}
    assert (corpus.train.labels.count(0), corpus.train.labels.count(1)) == (38, 76)
    assert corpus.dev.labels == [0, 0, 1, 1, 1, 1]


def test_rows_that_share_a_sentence_stay_in_one_split_in_any_row_order(tmp_path):
    rows = [f"{'oi' if k else 'Oi'} a{n}.\tplease a{n} v{k}" for n in range(60) for k in range(3)]
    rows += [f"hey a{n}\tplease a{n} v0" for n in range(60)]
    corpus = load_table(tmp_path, rows)
    train, dev = (
        {text.split()[1].strip(".") for text in x.texts} for x in (corpus.train, corpus.dev)
    )
    assert len(dev) == 3 and not train & dev
    assert sorted(map(len, corpus.group_references("dev", 1).values())) == [1] * 6 + [2] * 3
    random.Random(0).shuffle(rows)
    assert set(load_table(tmp_path, rows).dev.texts) == set(corpus.dev.texts)


def test_the_fingerprint_covers_the_alignment(tmp_path):
    def compute_fingerprint(last_row):
        files = {"train.tsv": [*make_rows(), last_row], "dev.tsv": make_rows(4, 100)}
        table = TableConfig(columns=("a=1", "b=2"))
        return load_corpus(write_files(tmp_path, files), table=table).fingerprint

    first, second = make_lines("please", 2)
    source = make_lines("oi")[0]
    assert compute_fingerprint(f"{source}\t{first}") != compute_fingerprint(f"{source}\t{second}")


def test_each_row_without_a_pair_is_listed(tmp_path):
    rows = ["oi there\t\tN/A", "\tplease stay\t", "", "oi you\t\tkindly go", *make_rows()]
    corpus = load_table(tmp_path, rows)
    assert [(x["line"], x["reason"]) for x in corpus.dropped.iter_records()] == [
        (2, "no text in the style 'polite'"),
        (3, "no text in the style 'rude'"),
        (4, "blank"),
    ]
    assert ("oi you", "kindly go") in list_pairs(corpus, "train") + list_pairs(corpus, "dev")


def test_a_json_cell_may_list_the_references(tmp_path):
    records = [{"rude": a, "polite": [b, c]} for a, b, c in (x.split("\t") for x in make_rows())]
    write_files(tmp_path, {"pairs.jsonl": map(json.dumps, records)})
    corpus = load_corpus(
        str(tmp_path / "pairs.jsonl"), table=TableConfig(columns=("rude", "polite"))
    )
    assert corpus.fingerprint == load_table(tmp_path, make_rows()).fingerprint


@pytest.mark.parametrize("name", ["{}.tsv", "biased.word.{}", "{}/pairs.tsv"])
def test_tables_without_a_header_have_numbered_columns_and_a_file_for_each_split(tmp_path, name):
    offsets = {"train": 0, "valid": 100, "test": 200}
    files = {name.format(k): [f"7\t{x}" for x in make_rows(40, n)] for k, n in offsets.items()}
    source = write_files(tmp_path, files | {"biased.full": ["x"], "README.md": ["x"]})
    corpus = load_corpus(source, table=TableConfig(columns=("rude=2", "polite=3,4")))
    assert (len(corpus.train), len(corpus.dev), len(corpus.test)) == (120, 120, 40)
    assert corpus.references[0] == ["please a200 b200 c200", "kindly a200 b200 c200"]
    assert set(list_source_files(source, is_paired=True)) == {tmp_path / name for name in files}


def test_a_header_is_not_a_pair_when_columns_are_numbered(tmp_path):
    corpus = load_table(tmp_path, make_rows(), TableConfig(columns=("rude=1", "polite=2,3")))
    assert corpus.fingerprint == load_table(tmp_path, make_rows()).fingerprint
    assert [x["line"] for x in corpus.dropped.iter_records()] == [1]


LAYOUTS = {
    # Each file's tag and first line, the styles, and the directions of the last split.
    "plain": ({"formal.txt": "f0", "casual.txt": "c0"}, "casual formal", "c>f f>c"),
    "extensions": ({"corpus.src": "s0", "corpus.tgt": "t0"}, "src tgt", "s>t t>s"),
    "numbers": ({"train.0": "n0", "train.1": "p0"}, "0 1", "n>p p>n"),
    "style-directories": (
        {
            f"{style}/{part}.txt": f"{style[0]}{n}"
            for n, part in enumerate("ab")
            for style in ("old", "new")
        },
        "new old",
        "n>o o>n",
    ),
    "gyafc": (
        {"train/formal": "f0", "train/informal": "i0", "model_outputs/formal.baseline": "x2"}
        | {"tune/informal": "i1", "tune/formal.ref0": "f1", "tune/formal.ref1": "g1"}
        | {"test/informal": "i2", "test/formal.ref0": "f2", "test/formal.ref1": "g2"}
        | {"test/formal": "f3", "test/informal.ref0": "i3", "test/informal.ref1": "j3"}
        | {"test/informal.rule_based": "x3"},
        "formal informal",
        "i>f i>g f>i f>j",
    ),
    "shakespeare": (
        {
            f"{split}.{style}.nltktok": f"{style[0]}{n}"
            for n, split in enumerate(["train", "valid", "test"])
            for style in ("modern", "original")
        }
        | {"shakespeare.dict": "x5"},
        "modern original",
        "m>o o>m",
    ),
    "plays": (
        {
            f"{play}_{style}.snt.aligned": f"{style[0]}{n}"
            for n, play in enumerate(["hamlet", "antony-and-cleopatra"])
            for style in ("modern", "original")
        },
        "modern original",
        "m>o o>m",
    ),
    "shards": (
        {f"{style}{n}.txt": f"{style[0]}{n}" for n in (1, 2) for style in ("formal", "informal")},
        "formal informal",
        "f>i i>f",
    ),
    "asset": (
        {"asset.valid.orig": "o0", "asset.valid.simp.0": "s0", "asset.valid.simp.1": "t0"}
        | {"asset.test.orig": "o1", "asset.test.simp.0": "s1", "asset.test.simp.1": "t1"},
        "orig simp",
        "o>s o>t",
    ),
    "jfleg": (
        {
            f"{split}/{split}.{name}": f"{tag}{n}"
            for n, split in enumerate(["dev", "test"])
            for name, tag in {"src": "s", "spellchecked.src": "x", "ref0": "r", "ref1": "q"}.items()
        }
        | {"notes.txt": "x4", "eval/gleu.py": "x5", "experiments/converter/test.ref.m2": "x6"},
        "ref src",
        "s>r s>q",
    ),
}


def write_layout(directory, files):
    lines = {name: make_lines(tag, 40, 100 * int(n)) for name, (tag, n) in files.items()}
    return write_files(directory, lines)


@pytest.mark.parametrize(("files", "styles", "directions"), LAYOUTS.values(), ids=LAYOUTS)
def test_line_aligned_layouts(tmp_path, caplog, files, styles, directions):
    corpus = load_corpus(write_layout(tmp_path, files), parallel=True)
    assert corpus.styles == tuple(styles.split())
    assert list_directions(corpus, "test" if corpus.test else "dev") == set(directions.split())
    assert not any("x" in direction for direction in list_directions(corpus, "train"))
    assert not set(corpus.train.texts) & set(corpus.dev.texts + corpus.test.texts)
    assert "check that" not in caplog.text


@pytest.mark.parametrize("files", [files for files, _, _ in LAYOUTS.values()], ids=LAYOUTS)
def test_aligned_files_without_the_flag_get_a_message_that_names_it(tmp_path, caplog, files):
    try:
        assert not load_corpus(write_layout(tmp_path, files)).pairs
    except UserError as error:
        assert "--parallel" in f"{error} {caplog.text}"
    else:
        assert "--parallel" in caplog.text


def test_unrelated_files_get_no_such_message_unless_the_flag_is_given(tmp_path, caplog):
    source = write_files(tmp_path, {"a.txt": make_lines("a", 99), "b.txt": make_lines("b", 99, 1)})
    load_corpus(source)
    assert not caplog.text
    load_corpus(source, parallel=True)
    assert "check that they are aligned" in caplog.text


@pytest.mark.parametrize("source", ["train.tsv", "", "biased.word.train"])
@pytest.mark.parametrize("parallel", [False, True])
def test_tables_without_columns_get_a_message_that_names_the_flag(tmp_path, source, parallel):
    header = ["rude\tpolite1\tpolite2"] * (source == "train.tsv")
    write_files(tmp_path, {source or "train.tsv": header + make_rows()})
    with pytest.raises(UserError, match=r"--table\.columns"):
        load_corpus(str(tmp_path / source), parallel=parallel)


def test_columns_select_and_rename_the_styles_of_files(tmp_path):
    names = {"norm": "n0", "simp": "x0", "turk.0": "s0", "turk.1": "t0"}
    files = {
        f"{prefix}tune.8turkers.tok.{k}": v for k, v in names.items() for prefix in ("", "GEM/")
    }
    table = TableConfig(columns=("complex=norm", "simple=turk"))
    corpus = load_corpus(write_layout(tmp_path, files), table=table, parallel=True)
    assert corpus.styles == ("complex", "simple")
    assert list_directions(corpus, "dev") == {"n>s", "n>t"}


def test_different_line_counts_are_refused_with_the_counts(tmp_path):
    source = write_files(tmp_path, {"a.txt": make_lines("a", 41), "b.txt": make_lines("b", 40)})
    with pytest.raises(UserError, match=r"a\.txt has 41, .*b\.txt has 40"):
        load_corpus(source, parallel=True)


def test_a_blank_line_drops_its_pair_and_keeps_the_alignment(tmp_path):
    lines = make_lines("b")
    source = write_files(tmp_path, {"a.txt": make_lines("a"), "b.txt": ["", *lines[1:], "", ""]})
    corpus = load_corpus(source, parallel=True)
    assert list_directions(corpus, "train") == {"a>b", "b>a"}
    assert [x["line"] for x in corpus.dropped.iter_records()] == [1]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"columns": ("rude=rude",)}, "two or more styles"),
        ({"columns": ("rude=rude", "rude=polite1")}, "one rule for each style"),
        ({"columns": ("rude=rude", "polite=polit")}, "no column is called 'polit'"),
        ({"columns": ("rude=rude", "polite=rude")}, "cannot hold both"),
        ({"columns": ("rude=1", "polite=9")}, "no column is called '9'"),
        ({"columns": COLUMNS.columns, "label": "rude"}, "do not apply"),
    ],
)
def test_bad_columns_are_refused(tmp_path, settings, expected):
    with pytest.raises(UserError, match=expected):
        load_table(tmp_path, make_rows(), TableConfig(**settings))


class CopyModel:
    styles = ("rude", "polite")

    def transfer(self, text, to, source):
        return text


def test_evaluation_uses_the_references_of_test_or_else_dev(tmp_path):
    dev_system = run_model("", CopyModel(), load_table(tmp_path, make_rows()))
    assert [(r.to_style, len(r.references)) for r in dev_system.rewrites] == [("polite", 2)] * 2

    header = ["rude\tpolite1\tpolite2"]
    test = ["oi go\tplease go", "\tplease stay", "oi go\tkindly go"]
    files = {"train.tsv": header + make_rows(), "test.tsv": header + test}
    corpus = load_corpus(write_files(tmp_path / "corpus", files), table=COLUMNS)
    write_files(tmp_path, {"out.0": ["go", "", "go"]})
    for system in run_model("", CopyModel(), corpus), read_system(tmp_path / "out", corpus):
        assert system.references == [["please go", "kindly go"]] * 2
