"""Edit scripts and gaps, on a made-up vocabulary."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sst_jax.data.tokens import GAP, Ragged
from sst_jax.methods.fill.gaps import (
    MASKINGS,
    apply_masking,
    rank_words_by_cost,
    sample_masked_inputs,
)
from sst_jax.methods.fill.scripts import align, apply_scripts, compute_scripts
from sst_jax.methods.fill.tagger import apply_tags, compute_tags

# 4 to 9 start words, and 10 and 11 continue them. The pointer to place n is 12 + n.
STARTS = np.arange(12) < 10
STARTS[:4] = False
AT = len(STARTS)
WORDS = st.tuples(st.integers(4, 9), st.lists(st.integers(10, 11), max_size=2))
SENTENCES = st.lists(WORDS.map(lambda w: [w[0], *w[1]]), min_size=1, max_size=7)


def matrix(rows):
    return Ragged.from_rows(rows).to_padded()


def flat(sentences):
    return [[token for word in words for token in word] for words in sentences]


def shared_tokens(old, new):
    """In the heaviest common subsequence of words."""
    best = np.zeros((len(old) + 1, len(new) + 1), int)
    for i, j in np.ndindex(len(old), len(new)):
        both = best[i, j] + len(old[i]) * (old[i] == new[j])
        best[i + 1, j + 1] = max(both, best[i, j + 1], best[i + 1, j])
    return best[-1, -1]


@given(st.lists(st.tuples(SENTENCES, SENTENCES), min_size=1, max_size=5))
def test_a_script_makes_its_target_and_keeps_all_the_words_that_it_can(pairs):
    sources, targets = (matrix(flat(side)) for side in zip(*pairs, strict=True))
    scripts = compute_scripts(sources, targets, STARTS)
    assert (
        apply_scripts(scripts.to_padded(), sources, STARTS).tolist()
        == Ragged.from_padded(targets).tolist()
    )
    kept = ((sources > 0) & ~align(sources, targets, STARTS).removed).sum(axis=1)
    assert kept.tolist() == [shared_tokens(old, new) for old, new in pairs]


@given(st.lists(st.tuples(SENTENCES, SENTENCES), min_size=1, max_size=5))
def test_tags_make_their_target_unless_a_phrase_is_too_long(pairs):
    sources, targets = (matrix(flat(side)) for side in zip(*pairs, strict=True))
    tags, spelt = compute_tags(sources, targets, STARTS)
    made, expected = (
        apply_tags(sources, tags, STARTS).tolist(),
        Ragged.from_padded(targets).tolist(),
    )
    assert [a == b for a, b in zip(made, expected, strict=True)] == spelt.tolist()


def test_no_sentences_have_no_scripts():
    assert compute_scripts(matrix([]), matrix([]), STARTS).tolist() == []


def test_a_script_replaces_a_word_whole():
    old, new = matrix([[4, 5, 10, 6]]), matrix([[4, 5, 11, 6, 7]])
    expected = [AT + 1, AT + 3, 5, 11, AT + 4, AT + 4, 7]
    assert compute_scripts(old, new, STARTS).tolist() == [expected]


@pytest.mark.parametrize(
    "script",
    [
        [7],  # outside an edit
        [AT + 3],  # never closed
        [AT + 3, 7, AT + 4],  # a word between the pointers
        [AT + 4, AT + 3],  # backwards
        [AT + 3, AT + 9],  # past the end
        [AT + 2, AT + 4, 7],  # from inside a word
        [AT + 3, AT + 4, 10],  # gluing onto a kept word
        [AT + 0, AT + 1, 7],  # leaving the gap
    ],
)
def test_an_ill_formed_script_gives_nothing(script):
    source, good = [4, 5, 10, GAP, 6], [AT + 3, AT + 4, 7]
    written = apply_scripts(matrix([script, good]), matrix([source, source]), STARTS)
    assert written.tolist() == [[], [4, 5, 10, 7, 6]]


def test_a_masking_takes_whole_words_and_leaves_one_gap_a_run():
    tokens, rounds = matrix([[4, 10, 5, 6, 11, 7, 8]]), matrix([[0, 0, 0, 1, 1, 2, 0]])
    views = {
        m: apply_masking(tokens, rounds, STARTS, k)[0].tolist()[0] for k, m in enumerate(MASKINGS)
    }
    assert views[1, 1, 0, 0] == [4, 10, 5, GAP, 7, 8]
    assert views[1, 2, 0, 0] == views[1, 1, 0, 1] == [4, 10, 5, GAP, 8]
    assert views[1, 1, 1, 0] == [4, 10, GAP, 7, 8]


def test_practice_has_every_kind_of_gap_and_each_can_be_filled():
    sentence = [4, 5, 10, 6, 7, 8, 9]
    tokens, rounds = matrix([sentence] * 500), matrix([[0, 0, 0, 1, 0, 2, 0]] * 500)
    gapped = sample_masked_inputs(tokens, rounds, STARTS, np.random.default_rng(0))
    scripts = compute_scripts(gapped.to_padded(), tokens, STARTS).to_padded()
    assert apply_scripts(scripts, gapped.to_padded(), STARTS).tolist() == [sentence] * 500
    for kind in (
        [4, 5, 10, GAP, 7, 8, 9],
        [4, 5, 10, GAP, 7, GAP, 9],
        [4, GAP, 7, 8, 9],  # widened
        [4, 5, 10, GAP, 7, 8, GAP, 9],  # with an empty one
        [4, 5, 10, 7, 8, 9],  # unmarked
    ):
        assert kind in gapped.tolist()


def test_a_word_is_revised_for_the_faults_of_all_its_pieces():
    faults = np.array([[0.9, 0.1, 0.6, 0.6, 0.4, 0.0]], np.float32)
    rounds = rank_words_by_cost(np.array([[4, 5, 6, 10, 7, 0]]), faults, STARTS, 0.5)
    assert rounds.tolist() == [[2, 0, 1, 1, 0, 0]]
