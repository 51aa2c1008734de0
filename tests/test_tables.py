"""Corpora from tables: formats, columns, labels, documents, and what is dropped."""

import bz2
import csv
import gzip
import io
import json
from collections import Counter

import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from sst_jax.config import TableConfig
from sst_jax.configure import load_config, override
from sst_jax.data import tables
from sst_jax.data.lines import MAX_LINE_LENGTH
from sst_jax.data.sentences import find_sentence_spans
from sst_jax.data.sources import load_configured_corpus, load_corpus
from sst_jax.data.styles import MAX_STYLE_COUNT
from sst_jax.data.tables.columns import Column
from sst_jax.data.tables.detection import detect_table_format
from sst_jax.errors import UserError

HEADER = ["id", "review", "stars"]
ROWS = [
    [i, f'Soup {i}, at the "Café", was so-so.\nTable {i} was ours!', i % 5 + 1] for i in range(50)
]
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
STARS = ("negative=1,2", "positive=4,5")
TEXT = Column("text", "--column")


def make_csv(rows, **dialect):
    csv.writer(text := io.StringIO(), **{"lineterminator": "\n"} | dialect).writerows(rows)
    return text.getvalue()


def make_json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


def make_parquet(table):
    pyarrow.parquet.write_table(table, sink := io.BytesIO(), row_group_size=7)
    return sink.getvalue()


CLEAN = make_csv([HEADER, *ROWS])


@pytest.fixture
def write(tmp_path):
    def write_file(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return write_file


@pytest.fixture
def load(write):
    def write_and_load(content, name="data.csv", style_names=(), **settings):
        return load_corpus(str(write(name, content)), style_names, TableConfig(**settings))

    return write_and_load


def get_labelled_sentences(corpus):
    return {
        (text, corpus.styles[label])
        for split in (corpus.train, corpus.dev)
        for text, label in zip(split.texts, split.labels, strict=True)
    }


def test_documents_become_sentences_of_mapped_styles(load):
    corpus = load(CLEAN, styles=STARS)
    assert get_labelled_sentences(corpus) == {
        (text, "negative" if stars < 3 else "positive")
        for _, review, stars in ROWS
        for text in review.split("\n")
        if stars != 3
    }
    assert [record["line"] for record in corpus.dropped.iter_records()] == list(range(6, 100, 10))
    assert len(get_labelled_sentences(load(CLEAN, styles=STARS, unit="sentence"))) == 40


FORMAT_VARIANTS = {
    "tabs.tsv": make_csv([HEADER, *ROWS], delimiter="\t"),
    "excel.txt": make_csv([HEADER, *ROWS], delimiter="\t", lineterminator="\r\n"),
    "tabs.csv": make_csv([HEADER, *ROWS], delimiter="\t"),
    "lines.jsonl": make_json_lines(RECORDS),
    "windows.jsonl": "\ufeff" + make_json_lines(RECORDS).replace("\n", "\r\n\r\n"),
    "array.json": json.dumps(RECORDS),
    "indented.json": "\ufeff\r\n" + json.dumps(RECORDS, indent=2).replace("\n", "\r\n") + "\r\n",
    "concatenated.csv": make_csv([HEADER, *ROWS[:9]]) + "\ufeff" + make_csv([HEADER, *ROWS[9:]]),
    "remarks.csv": CLEAN.replace("stars", "Stars (1-5)", 1),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "packed.jsonl.bz2": bz2.compress(make_json_lines(RECORDS).encode()),
    "arrow.parquet": make_parquet(pyarrow.Table.from_pylist(RECORDS)),
    "floats.jsonl": make_json_lines(
        record | {"stars": float(record["stars"])} for record in RECORDS
    ),
    "WINDOWS.CSV": "\ufeff" + make_csv([r[1:] for r in (HEADER, *ROWS)]).replace("\n", "\r\n"),
    "mac.csv": CLEAN.replace("\n", "\r"),
    "semicolons.csv": "sep=;\n" + make_csv([HEADER, *ROWS], delimiter=";", quoting=csv.QUOTE_ALL),
    "title.csv": "Review,,\nExported: May 1, 2024\n\n" + CLEAN,
    "blanks.csv": make_csv([HEADER, [], *ROWS[:9], [" "], ["", "", ""], *ROWS[9:], []]),
    "spaced.csv": "ID, Review , STARS\n"
    + "".join(make_csv([r]).replace(",", ", ", 1) for r in ROWS),
    "reversed.csv": make_csv([*row[::-1], ""] for row in (HEADER, *ROWS)),
}


@pytest.mark.parametrize("name", FORMAT_VARIANTS)
def test_every_format_variant_gives_the_same_corpus(load, name):
    assert load(FORMAT_VARIANTS[name], name, styles=STARS) == load(CLEAN, styles=STARS)


def test_labels_that_differ_only_in_spelling_are_one_style(load):
    labels = ["Très bon", " très  BON ", "Tre\u0300s bon", "2", "2.0", "2E+00", "２"]
    corpus = load(make_csv([["text", "label"], *([f"a{i}", x] for i, x in enumerate(labels))]))
    assert Counter(style for _, style in get_labelled_sentences(corpus)) == {"2": 4, "très bon": 3}


def test_a_presets_style_names_apply_only_to_their_own_numbers(load):
    names = ("negative", "positive")
    assert load(CLEAN, style_names=names).styles == ("1", "2", "3", "4", "5")
    assert load("text,label\na,0\nb,0\nc,1\nd,1", style_names=names).styles == names


def test_explicit_column_names_take_precedence_over_defaults(load):
    rows = [["text", "Mein Text", "label", "Ton"], *(["x", f"a{i}", "y", i % 2] for i in range(4))]
    corpus = load(make_csv(rows, delimiter=";"), text="mein text", label="Ton", styles=("0", "b=1"))
    assert get_labelled_sentences(corpus) == {("a0", "0"), ("a1", "b"), ("a2", "0"), ("a3", "b")}


def test_every_dropped_row_has_its_line_and_reason(load):
    good = [{"text": f"a{i}", "label": i % 2} for i in range(4)]
    bad = {
        "blank": {},
        "no text": {"label": 0},
        "no label": {"text": "b", "label": float("nan")},
        "no letters in the text": {"text": 5, "label": 0},
        "not valid Unicode": {"text": "cut \ud83d", "label": 0},
        "the label 'x' is not in table.styles": {"text": "b", "label": "X"},
    }
    corpus = load(make_json_lines([*bad.values(), *good]), "data.jsonl", styles=("0", "1"))
    assert [(r["line"], r["reason"]) for r in corpus.dropped.iter_records()] == list(
        enumerate(bad, 1)
    )
    assert len(get_labelled_sentences(corpus)) == 4


def test_the_dev_split_keeps_documents_intact_in_any_row_order(load):
    rows = [
        [" ".join(f"Part {k} of review {i}." for k in range(i % 7 + 1)), i % 2] for i in range(400)
    ]
    corpus, other = (load(make_csv([["text", "label"], *x])) for x in (rows, rows[::-1]))
    train, dev = ({text.split()[-1] for text in s.texts} for s in (corpus.train, corpus.dev))
    assert not train & dev and len(train | dev) == 400
    assert 0.05 <= len(corpus.dev) / (len(corpus.dev) + len(corpus.train)) < 0.06
    assert other.dev == corpus.dev


def test_single_sentence_rows_split_like_a_directory(load, write, tmp_path):
    styles = {name: [f"{name} {i % 70}" for i in range(200)] for name in "ab"}
    for name, texts in styles.items():
        write(f"{name}.txt", "\n".join(texts))
    rows = [[text, name] for name, texts in styles.items() for text in texts]
    assert load(make_csv([["text", "label"], *rows])) == load_corpus(str(tmp_path))


def test_tsv_without_quoting_is_never_misread(load):
    content = 'text\tlabel\n"Bad soup\ta\nBad tea"\ta\n"Good" soup\tb\nGood tea\tb\n'
    with pytest.raises(UserError, match=r"line 2: .*--table\.unquoted"):
        load(content, "data.tsv")
    actual = {text for text, _ in get_labelled_sentences(load(content, "data.tsv", unquoted=True))}
    assert actual == {'"Bad soup', 'Bad tea"', '"Good" soup', "Good tea"}


INVALID_INPUTS = [
    ("a.csv", "", {}, "is empty"),
    ("a.csv", "text,label\n", {}, "has no usable rows"),
    ("a.csv", "text,label\n1,a\n2,b\n", {}, "no usable rows.*2: no letters"),
    ("a.csv", "Title\nwords;kind\na;b\n", {}, r"--table\.text\. The columns are: 'words', 'kind'"),
    ("a.csv", "text,stars,rating\n", {}, r"--table\.label\. The columns are: 'text', 'stars'"),
    ("a.csv", CLEAN, {"text": "revue"}, "no column is called 'revue'.*'review'"),
    ("a.csv", CLEAN, {"label": "review"}, "cannot hold both"),
    ("a.csv", "a,a,label\n", {"text": "a"}, "more than one column is called 'a'"),
    ("a.csv", 'text,label\n"a\nb",x\nhot, fresh,y\n', {}, "line 4: 3 cells, but the header has 2"),
    ("a.csv", 'text,label\na,x\n"b,y\nc,y\n', {}, "line 3: cannot read this row"),
    ("a.csv", 'text,label\n"a,1\nb,1\nc 12",5\nd,1\ne,5\n', {}, "line 2: a quotation mark joins"),
    ("a.csv", CLEAN.encode("latin-1"), {}, "line 2: invalid UTF-8"),
    ("a.csv", CLEAN + "50,Fine.,five\n", {}, "line 102: no other row has the style 'five'"),
    ("a.csv", CLEAN, {"styles": ("a=1", "b=9")}, "no row has a label of the style 'b'.*'1', '2'"),
    ("a.csv", CLEAN, {"styles": ("a=1",)}, "only the style 'a'"),
    ("a.csv", CLEAN + "50,,9\n", {"styles": (*STARS, "c=9")}, "'c' has no training sentences"),
    ("a.csv", CLEAN, {"styles": ("a=1,2", "b=2.0")}, "label '2' to both a and b"),
    ("a.csv", CLEAN, {"styles": ("a=1,b=2",)}, "cannot read 'a=1,b=2'"),
    ("a.json", '["a", "b"]', {}, "line 1: found a str"),
    ("a.json", '[{"text": "a", "label": 1},\n{"text": "b"},\n]', {}, "line 3: Expecting value"),
    ("a.json", '[{"text": "a", "label": 1}\n{"text": "b"}]', {}, "line 1: Expecting ','"),
    ("a.json", "[ ]", {}, "is empty"),
    ("a.csv", "text,label\na,x\nlabel,text\n", {}, "line 3: a second header"),
    ("a.jsonl", make_json_lines(RECORDS) + "{", {}, "line 51: .*one whole JSON object"),
    ("a.jsonl", '{"text": ["a"], "label": 1}', {}, "line 1: expected one value"),
    ("a.parquet", CLEAN, {}, "cannot read .* as Parquet"),
    ("a.xlsx", CLEAN, {}, "save it as CSV"),
    ("a.txt", "Cold.\nRude.\n", {}, r"not a directory or a table.*\.csv"),
    ("a.csv", CLEAN, {"language": "xx"}, "unknown language code 'xx'"),
    ("a.csv", CLEAN, {"language": "german"}, "unknown language code"),
]


@pytest.mark.parametrize(
    ("name", "content", "settings", "message"), INVALID_INPUTS, ids=range(len(INVALID_INPUTS))
)
def test_invalid_input_raises_user_error(load, name, content, settings, message):
    with pytest.raises(UserError, match=message):
        load(content, name, **settings)


def test_the_first_row_to_exceed_a_limit_raises(load):
    many = "text,label\n" + "".join(f"a,{i}\n" for i in range(999)) + "too,many,cells"
    with pytest.raises(UserError, match=f"line {MAX_STYLE_COUNT + 2}: more styles than the limit"):
        load(many)
    long = pyarrow.table({"text": ["a", "a" * (MAX_LINE_LENGTH + 1)], "label": [0, 1]})
    with pytest.raises(UserError, match="row 2: longer than the limit"):
        load(make_parquet(long), "data.parquet")
    with pytest.raises(UserError, match=r"line 2: .*larger than field limit"):
        load(make_csv([["text", "label"], ["a\n" * MAX_LINE_LENGTH, 0]]))


def test_table_settings_are_refused_where_they_would_do_nothing():
    with pytest.raises(UserError, match="do not apply to 'synthetic'"):
        load_configured_corpus(override(load_config("tiny"), {"table.styles": STARS}))


# Sentences


@pytest.mark.parametrize(
    ("language", "parts"),
    [
        ("en", ["Dr. Zoë paid $4.50 😀 at 3 p.m. on amazon.com!", "  ", "Why?", "\n\n", "No idea"]),
        ("en", ["It is made of paper.", "", "Really good price."]),
        ("en", ["Pros", "\r\n\r\n", "Cheap\nand light"]),
        ("de", ["Am 3. Mai kam z.B. Suppe.", " ", "Sie war kalt."]),
        ("DE", ["Am 3. Mai kam Suppe.", " ", "Sie war kalt."]),
        ("de_AT", ["Am 3. Mai kam Suppe.", " ", "Sie war kalt."]),
        ("en", ['It was 5" wide.', " ", "It broke.", " ", 'The 6" one is good.']),
        ("en", ['It was ½" wide.', " ", 'He said "Go. Now." to me.', " ", 'The 6"x8" is good.']),
        ("en", ['It is "old.', " ", "It broke.", " ", 'He said "Go. Now." to me.']),
        ("en", ["It was 5'' wide.", " ", "It broke.", " ", "The 6'' one is good."]),
        ("en", ["Bad :( and old.", " ", "It broke.", " ", "Good :) at last."]),
        ("en", ["I like '90s amps.", " ", "It broke.", " ", "The kids' one is good."]),
        ("en", ["It is (too old.", " ", "It broke.", " ", "Mine (the red) is good."]),
        ("en", ["汤很凉。", "", "服务很好！"]),
    ],
)
def test_sentences_are_found(language, parts):
    text = "".join(parts)
    assert [text[start:end] for start, end in find_sentence_spans(text, language)] == parts[::2]


@given(st.text() | st.lists(st.sampled_from([*'aZé😀好.。!"(1) \n\r', "Mr", "\n\n"])).map("".join))
@example("Né.\n\r\r\nÇa va. ")
def test_only_white_space_lies_outside_the_sentences(text):
    edges = [0, *(edge for span in find_sentence_spans(text) for edge in span), len(text)]
    assert edges == sorted(edges)
    assert not "".join(text[a:b] for a, b in zip(edges[::2], edges[1::2], strict=True)).strip()


# Rewriting a column


def rewrite_table(path, change=lambda text: text.replace("so-so", "good")):
    def transform_cells(cells):
        return (change(cell) if cell and change(cell) != cell else None for _, cell in cells)

    tables.open_table(path).rewrite(TEXT, transform_cells, out := io.BytesIO())
    return out.getvalue()


@pytest.mark.parametrize(
    "name", [name for name in FORMAT_VARIANTS if name.lower().endswith(("sv", "json"))]
)
def test_a_text_file_changes_only_in_its_column(write, name):
    assert rewrite_table(write(name, FORMAT_VARIANTS[name])).decode() == FORMAT_VARIANTS[
        name
    ].replace("so-so", "good")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.tsv", 'text\tpart\nso-so 12" amp\t1/4" cable\nfine\t1/4" jack'),
        ("a.csv", 'a,b,text,c\n"0""1","",so-so,"7"\r\n"00123","",fine,\n'),
        ("a.jsonl", '{"n":12345678901234567.89,"o":{"text":1},"t\\u0065xt" : "so-so","z":NaN}'),
    ],
)
def test_the_other_cells_are_copied_verbatim(write, name, content):
    assert rewrite_table(write(name, content)).decode() == content.replace("so-so", "good")


@pytest.mark.parametrize(
    "content", ["id,type,feedback\n1,review,so-so\n", "Document,Q3,\nid,review,stars\n1,so-so,3\n"]
)
def test_an_ambiguous_header_raises(write, content):
    with pytest.raises(UserError, match="cannot tell whether line"):
        rewrite_table(write("a.csv", content))


def test_missing_value_markers_and_decimal_commas(load):
    rows = [["a", "1,0"], ["b", "1"], ["NULL", "1"], ["c", "5,00"], ["d", "5"], ["e", "\\N"]]
    corpus = load(make_csv([["text", "label"], *rows], delimiter=";"))
    assert corpus.styles == ("1", "5")
    assert sorted(row["reason"] for row in corpus.dropped.iter_records()) == ["no label", "no text"]


def test_json_lines_keep_their_other_values(write):
    content = (
        '{"n":1.10,"text":"fine"}\r\n\r\n{"text": "so-so é", "x": [1, "\\ud83d"]}\r\n{"text": null}'
    )
    assert rewrite_table(write("a.jsonl", content)).decode() == content.replace("so-so", "good")


@pytest.mark.parametrize(
    "kind", [pyarrow.large_string(), pyarrow.dictionary(pyarrow.int32(), pyarrow.string())]
)
def test_parquet_keeps_its_schema(write, kind):
    def table(word):
        when = pyarrow.array(range(30), pyarrow.timestamp("ns"))
        texts = pyarrow.array([word, None, "fine"] * 10, kind)
        return pyarrow.table({"when": when, "text": texts}, metadata={"by": "me"})

    actual = pyarrow.parquet.read_table(
        io.BytesIO(rewrite_table(write("a.parquet", make_parquet(table("so-so")))))
    )
    assert actual.schema.equals(table("good").schema, check_metadata=True)
    assert actual["when"] == table("good")["when"]
    assert actual["text"].to_pylist() == table("good")["text"].to_pylist()


def test_parquet_rewrites_only_a_column_of_text(write):
    with pytest.raises(UserError, match="'text' is bool, not text"):
        rewrite_table(write("a.parquet", make_parquet(pyarrow.table({"text": [True]}))))


@given(st.lists(st.lists(st.text('ab ,;"\t\r\né'), min_size=2, max_size=2), max_size=5))
def test_arbitrary_cells_round_trip_through_a_rewrite(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_bytes(("text,other\n" + make_csv(rows, lineterminator="\r\n")).encode())
    try:
        actual = list(csv.reader(io.StringIO(rewrite_table(path, str.upper).decode(), newline="")))
    except UserError as error:
        assume("a quotation mark joins" not in str(error))
        raise
    assert actual[1:] == [[text.upper(), other] for text, other in rows]


def test_a_rewrite_cannot_become_a_formula(write):
    actual = rewrite_table(write("a.csv", "text,n\nx=1+1,-2\n"), lambda text: text[1:])
    assert actual == b"text,n\n'=1+1,-2\n"


@pytest.mark.parametrize("cell", ["@united so-so", "- so-so", "+1 so-so", " =) so-so"])
def test_a_cell_keeps_the_first_character_that_it_had(write, cell):
    content = f"n,text\n1,{cell}\n"
    assert rewrite_table(write("a.csv", content)).decode() == content.replace("so-so", "good")


def test_a_repeated_header_is_not_rewritten(write):
    content = 'review,id\nbad,1\n\ufeff"Review",ID\nreview,2\n'
    expected = 'review,id\nBAD,1\n\ufeff"Review",ID\nREVIEW,2\n'
    assert rewrite_table(write("a.csv", content), str.upper).decode() == expected


def test_a_json_key_matches_in_any_case_in_any_record(write):
    content = '{"text": "a"}\n' * 100 + '{"Text": "b", "References": ["c"]}'
    columns = [TEXT, Column("references", "", "references", required=False)]
    assert list(tables.open_table(write("a.jsonl", content)).iter_rows(columns))[-1] == (
        101,
        ["b", ["c"]],
    )


def test_a_json_array_on_one_line_may_exceed_the_line_limit(write):
    path = write("a.json", json.dumps([{"text": "a" * 1000}] * (MAX_LINE_LENGTH // 1000)))
    assert len(list(tables.open_table(path).iter_rows([TEXT]))) == MAX_LINE_LENGTH // 1000


@pytest.mark.parametrize(
    "content",
    [
        'id,review\n1,"The soup was cold.\n2,The staff was rude.\n3,It was only 12"\n',
        'id,review\nA-1,"Cold, and late.\n\nA-2,Rude staff"\n',
        'user,review\nann,"Cold.\nbob,It was only 12"\n',
        'user,review\nann,"Cold.\nbob,Rude.\ncy,Slow."\n',
        'review,tone\n"Cold.,bad\nFine.",good\nRude.,bad\n',
        'id;review;stars\r\n1;"Cold.;1\r\n2;Rude.";2\r\n',
        'id, review\n1, "Cold.\n2, Rude."\n',
    ],
)
def test_rows_joined_by_stray_quotation_marks_are_refused(write, content):
    path = write("a.csv", content)
    for read in rewrite_table, lambda path: list(tables.open_table(path).iter_rows([TEXT])):
        with pytest.raises(UserError, match=r"line 2: a quotation mark joins.*--table\.unquoted"):
            read(path)


@pytest.mark.parametrize(
    "content",
    [
        'id,review\n1,"so-so\nWell, it was\nYes, really"\n',
        'id,review\n1,"so-so\nwell,it was"\n',
        'id,review\n1,"so-so list:\n1, soup\n2, tea"\n',
        'id,review\n1,"so-so\n2,000 calories"\n',
        'review,stars\n"so-so for 1,50\nNever again",2\n',
        '"id","review"\n"1","so-so\n2,tea"\n',
    ],
)
def test_a_genuine_multi_line_cell_is_read(write, content):
    assert rewrite_table(write("a.csv", content)).decode() == content.replace("so-so", "good")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("id\treview\tstars\n1002\tWorst place ever\t1", "TSV"),
        ("\ufeffID;Review Text\r\n1;Cold.", "CSV"),
        ('"id","text"\n', "CSV"),
        ("Export\t\t\n1\tCold.\t1\n2\tRude.\t2", "TSV"),
        ('{"text": "Cold."}\n', "JSON"),
        ('[\n  {\n    "text": "Cold."', "JSON"),
        ("Cold.\n\n!!!\nCold\tsoup\nRude.", None),
        ("id\tsaid\tnote\n1\tCold.\t\n2\tRude.\tx\n3\tSlow.\n", "TSV"),
        ("Order ID;What they said\n1;Cold.\n", "CSV"),
        ("cold,late\nRude, and slow.\nStale.", None),
        ("汤很凉,服务差\n茶很好,价格低\n", None),
        ("Review, please\nCold, and late", None),
        ("\tCold.\n\tRude.\n", None),
        ("1.\tCold.\n2.\tRude.\n•\tSlow.\n•\tLate.", None),
        ("{name} was rude.", None),
        ("Worst place|Review\nThe soup was cold.\n", None),
        ('1,The soup was cold.,bad\n2,"Rude, slow staff",bad\n', "CSV"),
        ("Customer ID,What did you think?\nA1,Cold soup\nA2,Rude staff", "CSV"),
        ("Cold soup;1\nRude staff;2", "CSV"),
        ("id|review|status\n1|Cold soup|bad\n", "CSV"),
        ("|1|Cold soup|\n|2|Rude staff|\n", None),
        ("Anna:\tCold soup.\nDr. Lee:\tRude staff.\n", None),
        ("Hello,team\nThe $1,000 soup\nThe $2,000 room\n", None),
        ("1,000 ants\n2,500 flies\n", None),
        ("2019, cold soup\n2020, rude staff\n", None),
        ("", None),
    ],
)
def test_a_table_is_recognized_by_its_content(content, expected):
    assert detect_table_format(content.splitlines(keepends=True)) == expected


@pytest.mark.real
def test_real_reviews(real):
    path = real / "data/reviews/instruments.csv"
    corpus = load_corpus(str(path), table=TableConfig(styles=STARS))
    assert corpus.styles == ("negative", "positive") and len(corpus.train) > 40_000
    assert sum("'3'" in record["reason"] for record in corpus.dropped.iter_records()) == 772
