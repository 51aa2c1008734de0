"""Reading lines, and corpora from directories."""

import gzip
import hashlib
import io
import json
import lzma
import os
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sst_jax.config import Config, TableConfig
from sst_jax.data.lines import MAX_LINE_LENGTH, iter_lines, read_lines
from sst_jax.data.sources import load_configured_corpus, load_corpus
from sst_jax.data.styles import MAX_STYLE_COUNT, StyleText, build_corpus
from sst_jax.errors import UserError

deterministic = settings(derandomize=True, deadline=None, database=None)

TWO_STYLES = {"train.0": "a\nb\n", "train.1": "c\nd\n", "dev.0": "e\n", "dev.1": "f\n"}
WITH_TEST = TWO_STYLES | {"test.0": "bad soup\nrude staff\n", "test.1": "nice bar\n"}


@pytest.fixture
def load(tmp_path):
    def write_and_load(files, style_names=()):
        for name, content in files.items():
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_corpus(str(tmp_path), style_names)

    return write_and_load


def make_files(*names):
    """Return a dict from file name to content, in which each line contains the file name."""
    return {name: f"{name} one\n{name} two\n" for name in names}


def decode_lines(content):
    return list(iter_lines(io.BytesIO(content), "input"))


# Lines


@deterministic
@given(
    lines=st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\n\ufeff"))),
    ending=st.sampled_from(["\n", "\r\n", "\r"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    last_ending=st.booleans(),
)
def test_lines_round_trip(lines, ending, encoding, last_ending):
    text = "".join(line + ending for line in lines)
    if lines and lines[-1] and not last_ending:
        text = text.removesuffix(ending)
    assert decode_lines(text.encode(encoding)) == lines


def test_only_line_feeds_and_carriage_returns_end_a_line():
    lines = ["a\u2028b\u2029c", "", "d\x0ce\x0bf\x85g\x1ch", " i\tj "]
    assert decode_lines("\n".join(lines).encode()) == lines


@pytest.mark.parametrize(
    ("content", "line"),
    [
        (b"fine\n" * 9000 + "café\n".encode("latin-1"), 9001),
        ("fine\ncafé".encode()[:-1], 2),
        ("fine\n".encode("utf-16"), 1),
        ("fine\n".encode("utf-16-le"), 1),
    ],
    ids=["latin-1", "truncated", "utf-16", "utf-16 without a BOM"],
)
def test_other_encodings_are_refused_with_their_line(content, line):
    with pytest.raises(UserError, match=f"input, line {line}: .*; save the file as UTF-8"):
        decode_lines(content)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-be", "utf-8-sig"])
def test_a_named_encoding_is_read_from_a_gzip_file(tmp_path, encoding):
    (path := tmp_path / "a.txt.gz").write_bytes(gzip.compress("café €\r\nb".encode(encoding)))
    assert read_lines(path, encoding) == ["café €", "b"]


@pytest.mark.parametrize(
    ("name", "content", "encoding", "message"),
    [
        ("a.txt", b"a\r\nb\rc\x81", "cp1252", "line 3: invalid CP1252; .*--encoding"),
        ("a.txt", ("a\n" * 9000).encode("utf-16") + b"\0\xdca\0", "utf-16", "line 9001: invalid"),
        ("a.txt", b"a", "hex", "unknown encoding 'hex'"),
        ("a.txt.gz", gzip.compress(b"abc\n")[:-9], "utf-8", "cannot read .*gz: "),
        ("a.txt.gz", b"abc", "utf-8", "cannot read .*gz: "),
        ("a.XLSX", b"PK", "utf-8", "save it as CSV"),
    ],
    ids=["cp1252", "utf-16", "codec", "truncated gzip", "not gzip", "workbook"],
)
def test_an_undecodable_file_raises_user_error(tmp_path, name, content, encoding, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_lines(tmp_path / name, encoding)


def test_a_line_arrives_before_its_pipe_ends_and_the_stream_stays_open():
    read_end, write_end = os.pipe()
    with os.fdopen(read_end, "rb") as reader, os.fdopen(write_end, "wb", buffering=0) as writer:
        writer.write(b"first\n")
        lines = iter_lines(reader, "pipe")
        assert next(lines) == "first"
        del lines
        assert not reader.closed


def test_an_overlong_line_is_refused_before_it_is_all_read():
    assert decode_lines(b"a" * MAX_LINE_LENGTH + b"\r\nb") == ["a" * MAX_LINE_LENGTH, "b"]
    stream = io.BytesIO(b"fine\n" + b"a" * 3 * MAX_LINE_LENGTH)
    with pytest.raises(UserError, match="input, line 2: longer than the limit of 1,000,000"):
        list(iter_lines(stream, "input"))
    assert stream.tell() < 2 * MAX_LINE_LENGTH


def test_the_error_for_an_unreadable_file_has_its_path(tmp_path):
    with pytest.raises(UserError, match=r"cannot read .*absent\.txt: No such file"):
        read_lines(tmp_path / "absent.txt")


# File names


@pytest.mark.parametrize(
    "pattern",
    [
        "sentiment.{split}.{style}",
        "{split}.{style}",
        "{split}.{style}.txt",
        "{style}.{split}.txt",
        "{style}.{split}",
        "{style}_{split}.TXT",
        "{split}-{style}.txt",
    ],
)
@pytest.mark.parametrize("dev", ["dev", "valid", "Val"])
def test_file_name_patterns(load, pattern, dev):
    files = {
        pattern.format(split=split, style=style): f"{style} {role}\n"
        for role, split in {"train": "train", "dev": dev, "test": "test"}.items()
        for style in ("very_formal", "casual")
    }
    corpus = load(files)
    assert corpus.styles == ("casual", "very_formal")
    for role in ("train", "dev", "test"):
        assert getattr(corpus, role).texts == [f"casual {role}", f"very_formal {role}"]
        assert getattr(corpus, role).labels == [0, 1]


def test_plain_names_are_training_text(load):
    corpus = load(make_files("formal.txt", "casual.txt", "formal.dev.txt", "casual.test.txt"))
    assert corpus.styles == ("casual", "formal")
    assert corpus.train.texts[1:] == ["formal.txt one", "formal.txt two"]
    assert corpus.dev.labels == [0, 1, 1]
    assert corpus.test.labels == [0, 0]


@pytest.mark.parametrize("files", [make_files("0.txt", "1.txt"), TWO_STYLES])
def test_unrelated_files_are_ignored(load, tmp_path, caplog, files):
    (tmp_path / "train.old").mkdir()
    unrelated_names = [".DS_Store", "._train.0", "README.txt", "LICENSE", "test.jsonl", "train.0~"]
    unrelated_names += ["train.py", "train.0.bak"]
    assert load(files | dict.fromkeys(unrelated_names, b"\xff")).styles == ("0", "1")
    assert not caplog.text


@pytest.mark.parametrize("stray", ["notes.txt", "test.txt", "vocabulary"])
def test_an_unrecognized_file_is_skipped_with_a_warning(load, caplog, stray):
    assert load(TWO_STYLES | make_files(stray)).styles == ("0", "1")
    assert stray in caplog.text


@pytest.mark.parametrize(
    ("styles", "expected"),
    [
        ("1 0", "zero one"),
        ("5 1", "1 5"),
        ("10 2 0 1 b a", "0 1 2 10 a b"),
    ],
)
def test_style_names_apply_only_if_they_cover_the_styles(load, styles, expected):
    files = make_files(*(f"train.{style}" for style in styles.split()))
    assert load(files, ["zero", "one"]).styles == tuple(expected.split())


def test_a_compressed_style_is_read_and_a_compressed_duplicate_is_not(load):
    files = make_files("calm.txt", "sad.txt") | {
        "angry.txt.gz": gzip.compress(b"x\ny\n"),
        "glad.TXT.xz": lzma.compress(b"v\nw\n"),
        "sad.txt.gz": b"unread",
    }
    assert load(files).styles == ("angry", "calm", "glad", "sad")


@pytest.mark.parametrize("name", ["angry.csv", "angry.txt.zip", "train.angry.docx", "angry.md"])
def test_a_style_in_another_format_is_not_skipped_silently(load, caplog, name):
    assert load(make_files("calm.txt", "sad.txt", name)).styles == ("calm", "sad")
    assert f"{name}: if it is a style" in caplog.text


def test_a_directory_takes_an_encoding_and_a_language(tmp_path):
    for style in "ab":
        (tmp_path / f"{style}.txt").write_text(f"{style} süß\n{style} naß\n", "utf-16")
    config = Config(data=str(tmp_path), encoding="utf-16", table=TableConfig(language="DE"))
    corpus = load_configured_corpus(config)
    assert sorted(corpus.train.texts + corpus.dev.texts) == ["a naß", "a süß", "b naß", "b süß"]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (make_files("data.csv"), "has no corpus files"),
        (
            make_files(*(f"{i}.txt" for i in range(MAX_STYLE_COUNT + 1))),
            "more styles than the limit",
        ),
        (make_files("formal.txt"), "only the style 'formal'"),
        (TWO_STYLES | {"train.1": " \n\n"}, "style '1' has no training sentences"),
        (make_files("a.txt") | {"b.txt": "same\nsame\n"}, "style 'b' has too few distinct"),
        (TWO_STYLES | make_files("dev.2"), r"dev\.2 is of style '2', which has no train file"),
        (TWO_STYLES | make_files("test.2"), r"test\.2 is of style '2', which has no train file"),
        (TWO_STYLES | make_files("x.train.0"), r"train\.0 and x\.train\.0 are both the train file"),
        (TWO_STYLES | make_files("valid.1"), r"dev\.1 and valid\.1 are both the dev file"),
        (TWO_STYLES | make_files("0.txt"), r"train\.0 and 0\.txt are both the train file"),
        (make_files("a.txt", "b.txt", "a.dev.txt"), r"cannot tell whether .*b\.txt is a style"),
        (TWO_STYLES | {"train.1": b"ok\ncaf\xe9\n"}, r"train\.1, line 2: invalid UTF-8"),
        (TWO_STYLES | {"train.1": "id\treview\n1\tgood\n"}, r"train\.1 is a TSV table"),
        (TWO_STYLES | make_files("reference0.0"), "style '0' has no test file"),
        (WITH_TEST | {"reference0.0": "x\n"}, r"reference0\.0 has 1 lines, but .* has 2"),
        (WITH_TEST | {"reference0.1": "x\ny\n"}, r"reference0\.1 has 2 lines, but .* has 1"),
        (WITH_TEST | {"reference.0": "bad soup\tx\n"}, "no rewrite of line 2 .*'rude staff'"),
        (WITH_TEST | {"reference.1": "nice bar\tx\nnice pub\ty"}, "line 2: the source 'nice pub'"),
        (WITH_TEST | {"reference.1": "ugly bar\n"}, "line 1: expected a source, a tab"),
        (WITH_TEST | {"reference.1": "nice bar\tx\ty\n"}, "line 1: expected a source, a tab"),
    ],
)
def test_an_invalid_directory_raises_user_error(load, files, message):
    with pytest.raises(UserError, match=message):
        load(files, ["negative", "positive"])


def test_style_names_must_differ(load):
    with pytest.raises(UserError, match="the same name"):
        load(TWO_STYLES, ["a", "a"])


def test_a_source_that_is_not_a_directory_raises_user_error(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(UserError, match="is not a directory"):
        load_corpus(str(tmp_path / "file"))
    for source in (str(tmp_path / "absent"), ""):
        with pytest.raises(UserError, match="does not exist"):
            load_corpus(source)


def test_a_broken_link_does_not_drop_its_style(load, tmp_path):
    (tmp_path / "train.2").symlink_to(tmp_path / "absent")
    with pytest.raises(UserError, match=r"cannot read .*train\.2"):
        load(TWO_STYLES)


# Blank lines and references


def test_blank_lines_are_dropped_from_train_and_dev_but_not_test(load):
    content = "\ufeff x \r\n\r\n \t\r\ny"
    corpus = load(TWO_STYLES | dict.fromkeys(["train.0", "dev.0", "test.0"], content))
    assert corpus.train.texts == ["x", "y", "c", "d"]
    assert corpus.dev.texts == ["x", "y", "f"]
    assert corpus.test.texts == ["x", "", "", "y"]
    assert corpus.references == [[], [], [], []]
    blanks = [(record["source"][-5:], record["line"]) for record in corpus.dropped.iter_records()]
    assert blanks == [("ain.0", 2), ("ain.0", 3), ("dev.0", 2), ("dev.0", 3)]


def test_aligned_references_are_preferred_and_ordered_by_number(load):
    files = {
        "reference.0": "bad soup\tunused\nrude staff\tunused\n",
        "reference10.0": "café soup\n\n",
        "reference2.0": "good soup \nkind staff\n",
    }
    expected = [["good soup", "café soup"], ["kind staff"], []]
    assert load(WITH_TEST | files).references == expected


def test_paired_references_are_joined_on_the_source(load):
    files = {
        "reference.0": "rude  staff \tKind staff.\nbad soup\tGood soup.\n\nbad soup\tFine soup.\n",
        "reference.1": "nice bar\tUgly bar.\t0\n",
    }
    expected = [["Good soup.", "Fine soup."], ["Kind staff."], ["Ugly bar."]]
    assert load(WITH_TEST | files).references == expected


# The dev split


@pytest.mark.parametrize(("size", "dev_size"), [(2, 1), (200, 10), (41_000, 2000)])
def test_size_of_the_held_out_dev_split(load, size, dev_size):
    corpus = load({f"{style}.txt": "\n".join(f"{style}{i}" for i in range(size)) for style in "ab"})
    assert Counter(corpus.dev.labels) == {0: dev_size, 1: dev_size}
    assert Counter(corpus.train.labels) == {0: size - dev_size, 1: size - dev_size}


@deterministic
@given(
    styles=st.lists(
        st.lists(st.integers(0, 30).map(str), min_size=5).filter(lambda texts: len(set(texts)) > 4),
        min_size=2,
        max_size=4,
    ),
    rng=st.randoms(use_true_random=False),
)
def test_held_out_dev_split_is_lossless_disjoint_and_order_independent(styles, rng):
    def build(styles):
        return build_corpus({str(i): StyleText(texts) for i, texts in enumerate(styles)}, "corpus")

    corpus = build(styles)
    assert set(corpus.dev.labels) == set(range(len(styles)))
    for text, label in zip(corpus.dev.texts, corpus.dev.labels, strict=True):
        assert text in styles[label]
    kept = [text for texts in styles for text in texts if text not in corpus.dev.texts]
    assert corpus.train.texts == kept
    copies = len(list(corpus.dropped.iter_records()))
    assert len(corpus.train) + len(corpus.dev) + copies == sum(map(len, styles))
    assert build([rng.sample(texts, len(texts)) for texts in styles]).dev == corpus.dev


def test_stored_runs_keep_their_dev_split_and_fingerprint():
    styles = {name: [f'{name} "é" {i}' for i in range(12_000)] for name in "ab"}
    corpus = build_corpus({name: StyleText(texts) for name, texts in styles.items()}, "corpus")
    by_digest = sorted(styles["a"], key=lambda text: hashlib.sha256(text.encode()).digest())
    assert corpus.dev.texts[:600] == by_digest[:600]
    serialized = "".join(
        json.dumps([split.texts, split.labels]) for split in (corpus.train, corpus.dev)
    )
    assert corpus.fingerprint == hashlib.sha256(serialized.encode()).hexdigest()


# The public corpora


@pytest.mark.real
@pytest.mark.parametrize(
    ("name", "dev_size", "reference_count"), [("yelp", 4000, 4), ("amazon", 2000, 1)]
)
def test_real_sentiment_corpus(real, name, dev_size, reference_count):
    corpus = load_corpus(str(real / "data" / name), ["negative", "positive"])
    assert corpus.styles == ("negative", "positive")
    assert len(corpus.dev) == dev_size
    assert corpus.test.labels == [0] * 500 + [1] * 500
    assert {len(rewrites) for rewrites in corpus.references} == {reference_count}

    def count_shared_words(references):
        pairs = zip(corpus.test.texts, references, strict=False)
        return sum(len({*text.split()} & {*" ".join(refs).lower().split()}) for text, refs in pairs)

    # Rewrites resemble their own source far more than its neighbour.
    assert count_shared_words(corpus.references) > 3 * count_shared_words(corpus.references[1:])


@pytest.mark.real
def test_real_five_levels(real):
    corpus = load_corpus(str(real / "data" / "yelp-5-levels"))
    assert corpus.styles == ("1", "2", "3", "4", "5")
    assert set(corpus.dev.labels) == {0, 1, 2, 3, 4}
    assert not set(corpus.dev.texts) & set(corpus.train.texts)
    assert not corpus.test
