import collections
import csv
import io
import json
import subprocess
import sys

import pytest

from sst_jax.errors import UserError
from sst_jax.evaluation.rating.export import sample_study, write_study
from sst_jax.evaluation.rating.key import ASPECTS, Item, Key, read_key
from sst_jax.evaluation.rating.normalization import (
    Normalization,
    choose_normalization,
    normalize_text,
)
from sst_jax.evaluation.rating.sheet import format_blank_sheet, read_sheet
from sst_jax.evaluation.rating.tally import compute_agreement, tally_ratings
from sst_jax.evaluation.systems import Rewrite, System

SOURCES = [(f"dish {i} was n't good .", "negative", "positive") for i in range(30)]
SOURCES += [(f"dish {i} was good .", "positive", "negative") for i in range(10)]


def make_system(name, rewrite, sources=SOURCES):
    return System(name, [Rewrite(text, *styles, rewrite(text)) for text, *styles in sources])


COPY = make_system("copy", str)
TYPED = make_system(
    "typed", lambda text: text.capitalize().replace(" n't", "n't").replace(" .", ".")
)
OTHER = make_system("other", lambda text: text.replace("dish", "soup"), SOURCES[::-1])

KEY = Key(
    "bcdfgh",
    0,
    ["a", "b"],
    {
        "bcdfgh-1": Item("bad café", "positive", "good café", ["a"]),
        "bcdfgh-2": Item("bad café", "positive", "well, no", ["b"]),
        "bcdfgh-3": Item("cold tea", "positive", "hot tea", ["a", "b"]),
    },
)
FILLED = """\
id,source,target style,rewrite,content,fluency,style
bcdfgh-1,bad café,positive,good café,5,4,3
bcdfgh-2,bad café,positive,"well, no",1,2,
bcdfgh-3,cold tea,positive,hot tea,,,
"""


def parse_rows(sheet):
    return list(csv.reader(io.StringIO(sheet.decode("utf-8-sig"))))


def read_ratings(tmp_path, content):
    path = tmp_path / "ann.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_sheet(path, KEY)


def test_systems_share_a_balanced_sample():
    key = sample_study([COPY, OTHER], 12, seed=0)
    samples = [
        {(item.source, item.to_style) for item in key.items.values() if name in item.systems}
        for name in key.systems
    ]
    assert samples[0] == samples[1]
    assert collections.Counter(to for _, to in samples[0]) == {"positive": 6, "negative": 6}
    few = make_system("few", str.upper, SOURCES[28:33])
    assert len(sample_study([OTHER, few], 100, seed=0).items) == 2 * 5


def test_the_sheet_does_not_identify_systems():
    key = sample_study([COPY, TYPED, OTHER], 20, seed=0)
    row_systems = [item.systems for item in key.items.values()]
    assert sorted(row_systems) == [["copy", "typed"]] * 20 + [["other"]] * 20
    assert row_systems != sorted(row_systems) and row_systems[::2] != [row_systems[0]] * 20
    sheet = format_blank_sheet(key)
    assert sheet == format_blank_sheet(sample_study([OTHER, TYPED], 20, seed=0))
    assert sheet != format_blank_sheet(sample_study([COPY, TYPED, OTHER], 20, seed=1))
    assert not any(marker in sheet for marker in (b"copy", b"other", b"Dish", b" n't", b" ."))


@pytest.mark.parametrize(
    "expected, variants",
    [
        ('a "hot" sub, "ok".', ["a `` hot '' sub , ` ` ok ' ' .", 'A"hot"sub,“OK”.']),
        ("tea & jam/ham... for $4.50", ["tea& jam / ham...for $ 4.50"]),
        ("i cannot (at 7:30 p.m.)", ["i can not ( at 7 : 30 p . m . )"]),
        ("it didn't fit", ["it did n't fit", "it didn t fit", "It didn’t fit"]),
        ("菜很好吃。", ["菜 很 好吃 。"]),
    ],
)
def test_tokenizer_variants_normalize_to_the_same_text(expected, variants):
    assert {normalize_text(text) for text in (expected, *variants)} == {expected}


def test_cells_are_escaped_as_text():
    escaped = ["=1+1", "+ good food", "-bad food", "@a b", "5/5", "may 5", "true"]
    texts = [*escaped, "5 good dishes", "good", "", "so;=a1", "a\nb"]
    items = {f"bcdfgh-{i}": Item("=x", "1", text, ["a"]) for i, text in enumerate(texts)}
    sheet = format_blank_sheet(Key("bcdfgh", 0, ["a"], items))
    assert sheet.startswith(b"\xef\xbb\xbf")
    rows = parse_rows(sheet)[1:]
    assert rows[0][1:3] == ["'=x", "'1"]
    assert [row[3] for row in rows] == [
        *(f"'{text}" for text in escaped),
        *("5 good dishes", "good", "(empty)", "so; =a1", "a b"),
    ]


@pytest.mark.parametrize(
    "systems, sentences, message",
    [
        ([COPY], 0, "at least 1"),
        ([COPY, COPY], 5, "must be unique"),
        ([COPY, make_system("apart", str, [("x", "negative", "positive")])], 5, "in common"),
    ],
)
def test_invalid_samples_are_rejected(systems, sentences, message):
    with pytest.raises(UserError, match=message):
        sample_study(systems, sentences, seed=0)


def test_nothing_is_overwritten(tmp_path):
    (tmp_path / "sheet.csv").write_text("hours of work")
    with pytest.raises(UserError, match=r"sheet\.csv exists"):
        write_study(KEY, tmp_path, "")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["hours of work"]


def reverse_rows(text):
    header, *rows = text.splitlines(keepends=True)
    return header + "".join(rows[::-1])


@pytest.mark.parametrize(
    "content",
    [
        FILLED,
        FILLED.replace(",", ";").replace(";4;", ";4,0;"),
        FILLED.replace(",", "\t"),
        FILLED.replace("\n", "\r\n").encode("utf-8-sig"),
        reverse_rows(FILLED),
        'Ratings, by "Ann\n\n' + FILLED + ",,,,,,\nMean,,,,3,3,3.0\nDone!\n",
        "".join(f'x,{line},"two\nlines"\n' for line in FILLED.splitlines()).replace(
            '"two\nlines"', "notes", 1
        ),
        FILLED.replace("5,4,3", " 5 ,4.0,3.00E+00").replace("tea,,,", "tea,n/a"),
        FILLED.replace("id,", "ID ,").replace("fluency", "Fluency (1-5)"),
        FILLED + FILLED,
        "style,fluency,content,id\n3,4,5,bcdfgh-1\n,2,1,BCDFGH-2",
    ],
)
def test_sheet_format_variants_give_the_same_ratings(tmp_path, content):
    assert read_ratings(tmp_path, content) == {
        "content": {"bcdfgh-1": 5, "bcdfgh-2": 1},
        "fluency": {"bcdfgh-1": 4, "bcdfgh-2": 2},
        "style": {"bcdfgh-1": 3},
    }


@pytest.mark.parametrize(
    "old, new, message",
    [
        ("5,4,3", "5,6,3", "line 2: fluency is '6'"),
        ("5,4,3", "5,4,3.5", "line 2: style is '3.5'"),
        ("1,2,\n", "good,2,\n", "line 3: content is 'good'"),
        ("bcdfgh", "hgfdcb", "line 2: hgfdcb-1 is from another export"),
        ("bcdfgh-2", "bcdfgh-9", "line 3: the key has no id 'bcdfgh-9'"),
        ("bcdfgh-2", "", "line 3: it has ratings but no id"),
        ("bcdfgh-2", "bcdfgh-3", "line 3: the source of bcdfgh-3 belongs to another row"),
        ("tea,,,", "tea,,,\nbcdfgh-1,,,,4,4,3", "line 5: bcdfgh-1 is duplicated"),
        ('no"', "no", "line 3: cannot read this row"),
        ("fluency", "grammar", "no column is called 'fluency'"),
        (",style\n", ",style,content\n", "more than one column is called 'content'"),
        (FILLED, "", "is empty"),
        (FILLED, format_blank_sheet(KEY).decode(), "has no ratings"),
    ],
)
def test_invalid_sheets_are_rejected(tmp_path, old, new, message):
    with pytest.raises(UserError, match=rf"ann\.csv.*{message}"):
        read_ratings(tmp_path, FILLED.replace(old, new))


def test_means_count_each_sentence_once():
    ann = {"content": {"bcdfgh-1": 5, "bcdfgh-2": 1, "bcdfgh-3": 4}, "fluency": {"bcdfgh-3": 2}}
    bob = {"content": {"bcdfgh-1": 3}, "fluency": {}}
    result = tally_ratings(KEY, {"ann": ann | {"style": {}}, "bob": bob | {"style": {}}})
    a, b = result.systems["a"], result.systems["b"]
    assert (a["content"].value, a["content"].sentences, a["content"].ratings) == (4, 2, 3)
    assert (b["content"].value, b["content"].low, b["content"].high) == (2.5, 1, 5)
    assert b["content"].worst and not a["content"].worst
    assert a["fluency"].low is None and not a["fluency"].worst  # one sentence, and a tie
    assert a["style"] is None and result.rated == {"ann": 3, "bob": 1}


def test_the_interval_uses_the_t_distribution():
    key = sample_study([COPY], 10, seed=0)
    ratings = dict(zip(key.items, [2, 4] * 5, strict=True))
    result = tally_ratings(key, {"ann": dict.fromkeys(ASPECTS, ratings)})
    mean, margin = result.systems["copy"]["style"], 2.2622 / 3  # t(9) sqrt(10 / 9) / sqrt(10)
    assert (mean.low, mean.high) == pytest.approx((3 - margin, 3 + margin), abs=1e-4)
    assert not result.agreement


def test_agreement():
    assert compute_agreement([[1, 1], [5, 5, 5], [3]]).alpha == 1
    assert compute_agreement([[3, 3], [3, 3]]).alpha is None
    # Observed disagreement is (2 + 12 / 2) / 5, and expected 100 / 20.
    result = compute_agreement([[1, 2], [3, 4, 5], [1]])
    assert (result.alpha, result.rows) == (pytest.approx(1 - 1.6 / 5), 2)


def test_export_rate_and_tally(command, tmp_path):
    for system in COPY, OTHER:
        records = (
            {"source": r.source, "from": r.from_style, "to": r.to_style, "output": r.output}
            for r in system.rewrites
        )
        (tmp_path / f"{system.name}.jsonl").write_text("\n".join(map(json.dumps, records)))
    out, systems = tmp_path / "out", sorted(tmp_path.glob("*.jsonl"))
    export = "rate", "export", "--data", "synthetic", *systems, "--out", out, "--sentences", 6
    status, _, err = command(*export)
    assert status == 0 and "12 rows for 6 sentences (3 to negative, 3 to positive)" in err
    assert "Sentences in the style positive:\n  " in (out / "instructions.txt").read_text()
    assert command(*export, "--seed", 1)[0] == 1 and read_key(out / "key.json").seed == 0

    header, *rows = parse_rows((out / "sheet.csv").read_bytes())
    sheets = [tmp_path / "ann.csv", tmp_path / "bob.csv"]
    for sheet, fluency in zip(sheets, (4, 5), strict=True):
        filled = [[*r[:4], *((2, fluency, 4) if "soup" in r[3] else (5, fluency, 1))] for r in rows]
        with sheet.open("w", newline="") as file:
            csv.writer(file, delimiter=";").writerows([header, *filled])
    status, stdout, _ = command("rate", "tally", out / "key.json", *sheets)
    assert status == 0 and " ".join(stdout.splitlines()[2].split()) == (
        "other 2.00 (2.00 to 2.00) * 4.50 (4.50 to 4.50) 4.00 (4.00 to 4.00) 6 12"
    )
    result = json.loads(command("rate", "tally", out / "key.json", *sheets, "--json")[1])
    assert result["systems"]["copy"]["style"]["worst"]
    assert result["agreement"]["content"] == {"alpha": 1, "rows": 12}

    assert "is not a key" in command("rate", "tally", *sheets)[2]
    assert "given twice" in command("rate", "tally", out / "key.json", sheets[0], sheets[0])[2]


def test_each_sheet_can_have_its_own_encoding(command, tmp_path):
    write_study(KEY, tmp_path, "")
    sheets = {"utf-8": tmp_path / "a.csv", "cp1252": tmp_path / "b.csv", "utf-16": tmp_path / "c"}
    for encoding, path in sheets.items():
        path.write_text(FILLED, encoding)
    arguments = "rate", "tally", tmp_path / "key.json", *sheets.values(), "--json"
    assert "b.csv, line 2: invalid UTF-8" in command(*arguments)[2]
    assert "2 names for 3 sheets" in command(*arguments, "--encoding", "utf-8,cp1252")[2]
    result = json.loads(command(*arguments, "--encoding", ",".join(sheets))[1])
    assert list(result["rated"].values()) == [2, 2, 2]


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("it is great .", "it is n't good , sadly .", Normalization()),
        ("It is great.", "It isn't good, sadly!", Normalization()),
        ("It is great.", "it is GREAT .", Normalization(case=False, spacing=False)),
        ("It is great.", "it is great", Normalization(case=False)),
        ("It is great.", "It is GREAT.", Normalization(case=False)),
        ("It is great.", "It Is Great.", Normalization(case=False)),
        ("it is great, yes.", "it is great,yes.", Normalization(spacing=False)),
        ("it's great.", "it s great.", Normalization(spacing=False)),
    ],
)
def test_only_features_that_the_styles_share_are_normalized(first, second, expected):
    assert choose_normalization([[first] * 3, [second] * 3]) == expected


def test_spacing_is_normalized_while_case_is_preserved():
    assert Normalization(case=False).apply("I DID N'T like IT .") == "I DIDN'T like IT."


def export_study(command, directory, outputs):
    """Export a study with one system for each of `outputs`, and return its sheet's rows."""
    corpus = directory / "corpus"
    corpus.mkdir()
    for style, template in ("formal", "Dish {} is good."), ("casual", "dish {} is GOOD ."):
        (corpus / f"{style}.txt").write_text("\n".join(map(template.format, range(20))))
    paths = [directory / f"{index}.jsonl" for index in range(len(outputs))]
    for path, output in zip(paths, outputs, strict=True):
        record = {"source": "i think it is GREAT .", "to": "formal", "output": output}
        path.write_text(json.dumps(record))
    assert (
        "is the corpus" in command("rate", "export", *paths, "--data", corpus, "--out", corpus)[2]
    )
    assert command("rate", "export", *paths, "--data", corpus, "--out", directory)[0] == 0
    return parse_rows((directory / "sheet.csv").read_bytes())


def test_raters_see_case_and_punctuation_if_the_styles_differ_in_them(command, tmp_path):
    outputs = ["I think it is great.", "i think it is GREAT ."]
    _, *rows = export_study(command, tmp_path, outputs)
    assert sorted(row[3] for row in rows) == outputs
    assert {row[1] for row in rows} == {"i think it is GREAT ."}
    instructions = (tmp_path / "instructions.txt").read_text()
    assert "Take capitalization into account" in instructions and " is GOOD ." in instructions


def test_a_sheet_of_outputs_with_control_characters_can_be_tallied(command, tmp_path):
    outputs = ["a \x1b[2J b", "a \0 b", "a\r\x0c\x85\u2028b\x1a"]
    header, *rows = export_study(command, tmp_path, outputs)
    assert all(cell.isprintable() for row in rows for cell in row)
    assert r"a \x00 b" in [row[3] for row in rows]
    with (tmp_path / "ann.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([header, *([*row[:4], 1, 2, 3] for row in rows)])
    _, stdout, _ = command("rate", "tally", tmp_path / "key.json", tmp_path / "ann.csv", "--json")
    assert [means["style"]["value"] for means in json.loads(stdout)["systems"].values()] == [3] * 3


def test_help_does_not_import_jax():
    arguments = ["-X", "importtime", "-m", "sst_jax", "rate", "export", "--help"]
    process = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, check=True
    )
    assert "--sentences" in process.stdout and " jax\n" not in process.stderr
