import dataclasses
import math

import numpy as np
import pytest
import sacrebleu
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from sst_jax.data.sources import load_corpus
from sst_jax.errors import UserError
from sst_jax.evaluation import metrics, stability
from sst_jax.evaluation.config import EvaluationConfig
from sst_jax.evaluation.scores import evaluate
from sst_jax.evaluation.systems import Rewrite, System

BASIC = EvaluationConfig(metrics="basic")
SENTENCE_COUNT = 400
sentence = st.lists(st.sampled_from("abc"), min_size=4, max_size=9).map(" ".join)


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    directory = tmp_path_factory.mktemp("corpus")
    for style in "bad", "good":
        (directory / f"{style}.txt").write_text(
            "".join(f"dish {n} was {style}\n" for n in range(40))
        )
    return load_corpus(str(directory))


def make_system(name, flipped, sentence_count=SENTENCE_COUNT):
    def rewrite(n):
        output = f"dish {n} was {'good' if n in flipped else 'bad'} ."
        return Rewrite(f"dish {n} was bad .", "bad", "good", output, [f"dish {n} was good ."])

    return System(name, [rewrite(n) for n in range(sentence_count)])


@settings(max_examples=50)
@given(st.lists(st.tuples(sentence, sentence, sentence), min_size=1, max_size=6))
def test_summed_counts_give_sacrebleus_corpus_score(triples):
    outputs, *streams = zip(*triples, strict=True)
    expected = sacrebleu.corpus_bleu(outputs, streams, tokenize="none").score
    assert metrics.compute_bleu(outputs, [row[1:] for row in triples]).value == pytest.approx(
        expected
    )


def test_an_interval_is_as_wide_as_the_binomials(corpus):
    [scores] = evaluate([make_system("a", range(300))], corpus, BASIC).systems
    value, low, high, _ = scores.figures["acc_domain"]
    margin = 196 * math.sqrt(0.75 * 0.25 / SENTENCE_COUNT)
    assert (value, low, high) == pytest.approx((75, 75 - margin, 75 + margin), abs=0.6)
    bleus = [scores.figures[name].value for name in ("ref_bleu", "self_bleu")]
    assert scores.figures["g_bleu"].value == pytest.approx(stats.gmean(bleus))


def test_a_paired_test_detects_a_gain_within_overlapping_intervals(corpus):
    base, better, other = range(200), range(212), range(188, 400)
    systems = [
        make_system("base", base),
        make_system("better", better),
        make_system("other", other),
    ]
    result = evaluate(systems, corpus, BASIC, baseline="base").systems
    assert result[1].figures["acc_domain"].low < result[0].figures["acc_domain"].value
    assert result[0].differences == {}
    consistent, noisy = (scores.differences["acc_domain"] for scores in result[1:])
    assert consistent.value == noisy.value == pytest.approx(3)
    assert consistent.low > 0 > noisy.low
    assert consistent.p < 0.01 < 0.4 < noisy.p


def test_the_order_of_a_file_changes_no_comparison(corpus):
    first = make_system("a", range(0, SENTENCE_COUNT, 3))
    second = System(
        "b", [first.rewrites[i] for i in np.random.default_rng(0).permutation(SENTENCE_COUNT)]
    )
    a, b = evaluate([first, second], corpus, BASIC).systems
    assert a.figures == b.figures
    assert set(b.differences.values()) == {(0, 0, 0, 1)}


def test_only_the_same_sentences_are_paired(corpus):
    systems = [make_system("a", range(5), 10), make_system("b", range(5), 9)]
    assert evaluate(systems, corpus, BASIC).baseline is None
    with pytest.raises(UserError, match="b has different sources from a"):
        evaluate(systems, corpus, BASIC, baseline="a")


@pytest.mark.parametrize(
    ("column", "values", "expected"),
    [  # Table 3 of Lee (2020), and the systems that its text calls unstable.
        (
            "bertscore",
            [89.17, 85.95, 87.39, 86.09, 90.65, 90.55, 90.92, 85.54, 91.23, 89.48],
            [1, 3, 7],
        ),
        ("acc_domain", [66.5, 74.8, 42.4, 70.3, 64.8, 50, 52.4, 82.3, 59.1, 57.3], [2, 5, 6]),
        (
            "t_ppl",
            [40.72, 11.51, 35.54, 21.86, 44.44, 26.43, 23.22, 27.64, 1552.94, 2882.6],
            [8, 9],
        ),
    ],
)
def test_the_stability_test_reproduces_the_paper(column, values, expected):
    systems = [{column: value} for value in values]
    thresholds = stability.compute_thresholds(systems)
    assert [
        i for i, scores in enumerate(systems) if stability.find_unstable_columns(scores, thresholds)
    ] == expected


def test_a_difference_on_one_sentence_is_not_significant(corpus):
    systems = [make_system("a", [], 1), make_system("b", [0], 1)]
    result = evaluate(systems, corpus, BASIC).systems[1].differences["acc_domain"]
    assert (result.value, result.p) == (100, 1)


def test_bleu_on_other_references_is_not_compared(corpus):
    one = make_system("one", range(5), 10)
    two = System("two", [dataclasses.replace(r, references=["a", "b"]) for r in one.rewrites])
    result = evaluate([one, two, make_system("also", range(5), 10)], corpus, BASIC, baseline="one")
    assert {"ref_bleu", "g_bleu"} & set(result.systems[1].differences) == set()
    assert "g_bleu" in result.systems[2].differences
    assert list(result.thresholds) == ["self_bleu", "acc_domain"]


def test_stability_needs_three_systems_and_equal_systems_are_stable(corpus):
    same = [make_system(name, range(7), 10) for name in "abc"]
    assert evaluate(same[:2], corpus, BASIC).systems[0].unstable is None
    assert [scores.unstable for scores in evaluate(same, corpus, BASIC).systems] == [()] * 3
    worst = evaluate([*same[:2], make_system("copy", [], 10)], corpus, BASIC).systems[2]
    assert "acc_domain" in worst.unstable
    assert evaluate([*same, make_system("short", [], 9)], corpus, BASIC).thresholds == {}
