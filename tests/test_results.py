"""What `report`, `transfer --json` and the summary say of each sentence."""

import csv
import json
import re

import msgspec
import pytest
from fake_model import check, fake_model

import sst_jax
from sst_jax import Candidate, Edit

REVIEW = "😀 The soup was cold. The bread was stale.\nThe tea was great. Привет."


@pytest.fixture
def transfer(command, monkeypatch):
    model = fake_model()
    monkeypatch.setattr(sst_jax, "load", lambda _, **_options: model)
    return lambda *flags: command("transfer", "--to", "positive", *flags)


def test_each_sentence_is_accounted_for():
    result = fake_model().report(REVIEW, "positive", strength=2)
    assert (result.source, result.output) == (REVIEW, REVIEW.replace("cold", "fresh"))
    assert result.edits == [Edit(15, 19, "cold", "fresh")]
    assert [
        (REVIEW[s.start : s.end], s.status, s.style, s.strength, s.probability)
        for s in result.sentences
    ] == [
        ("😀 The soup was cold.", "moved", "negative", 2, pytest.approx(0.9975, abs=1e-4)),
        ("The bread was stale.", "unmoved", "negative", None, pytest.approx(0.0025, abs=1e-4)),
        ("The tea was great.", "skipped", "positive", None, pytest.approx(0.9975, abs=1e-4)),
        ("Привет.", "skipped", None, None, None),
    ]


@pytest.mark.parametrize(("says", "status"), [("good .", "moved"), ("stale .", "unmoved")])
def test_without_strengths_the_classifier_says_what_moved(says, status):
    (sentence,) = fake_model(says=says).report("Cold.", "positive").sentences
    assert (sentence.output, sentence.status) == (says.capitalize().replace(" ", ""), status)
    assert (sentence.strength, sentence.candidates) == (None, [])


def test_candidates_are_typed_like_the_source_and_span_a_long_sentence():
    texts = ["Great.", "Cold!", "Rude!", "The food was cold, and the soup was COLD."]
    results = fake_model().report(texts, "positive", candidates=2)
    assert [result.sentences[0].candidates for result in results] == [
        [],
        [Candidate("Fresh!", -1), Candidate("Great!", -2)],
        [Candidate("Great!", -1)],
        [
            Candidate("The food was fresh, and the soup was FRESH.", -2),
            Candidate("The food was great, and the soup was GREAT.", -4),
        ],
    ]


def test_json_is_one_strict_object_for_each_line(transfer):
    lines = [REVIEW, "", "!!!", "cold\t\x1b\x85\u202e.", "The soup\u2028was cold."]
    status, out, _ = transfer("--json", "--candidates", "3", *lines)
    found = [json.loads(line, parse_constant=pytest.fail) for line in out.splitlines()]
    assert status == 0 and out.replace("\n", "").isprintable()
    assert found == msgspec.to_builtins(fake_model().report(lines, "positive", candidates=3))
    assert [result["source"] for result in found] == lines


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_the_summary_counts_over_all_chunks(transfer, monkeypatch, flags):
    monkeypatch.setattr("sst_jax.cli.batching._BATCH_ITEMS", 1)
    assert transfer(REVIEW, "", "Rude.", *flags)[2] == (
        "5 sentences: 2 moved to positive, 1 could not be moved, "
        "2 skipped as positive or neutral; strength 0.5 for 2\n"
    )


@pytest.mark.parametrize(
    ("flags", "named"),
    [
        ("--candidates 2 text", "--json"),
        ("--json --input a.csv", "a.csv is a table"),
        ("--threshold 90 text", "from 0 to 1"),
    ],
)
def test_a_mistake_gets_one_message(transfer, flags, named):
    status, out, err = transfer(*flags.split())
    assert (status, out, err.count("\n")) == (1, "", 1) and named in err


@pytest.mark.real
@pytest.mark.parametrize(("to", "start"), [("negative", 0), ("positive", 1)])
def test_400_reviews_change_only_where_they_are_edited(real, to, start):
    with (real / "data/reviews/instruments.csv").open(encoding="utf-8", newline="") as file:
        reviews = [row["review"] for row in csv.DictReader(file)][start:400:2]
    results = sst_jax.load().report(reviews, to)
    assert [result.source for result in results] == reviews
    for result in results:
        check(result)
        assert "_num_" not in result.output.lower()
        assert not re.search("[⁇\ufffd]", result.output)
    edits = [edit for result in results for edit in result.edits]
    # An edit that only respaces or recases would be the text layer's doing, and not the model's.
    idle = [e for e in edits if "".join(e.old.lower().split()) == "".join(e.new.lower().split())]
    assert len(edits) > 20 and len(idle) < len(edits) / 50
    assert sum(len(edit.old) for edit in edits) < sum(map(len, reviews)) / 2
