"""From users' text to the model and back, with a model whose rewrites are known."""

import re

import pytest
from fake_model import check, fake_model
from hypothesis import given, settings
from hypothesis import strategies as st

from sst_jax import UserError
from sst_jax.text.edits import Edit, find_edits
from sst_jax.text.placeholders import find_number_placeholder
from sst_jax.text.processor import MAX_TEXT_LENGTH
from sst_jax.text.surface import Conventions, restore

WORDS = ["The", "food", "Zoë", "😀", "it's", "CAN’T", "Dr.", "20", "4.5", "_num_", "很好", "x" * 30]
MARKER_COUNT = [*'.,!?"($', "...", ". ", " ", " ", " ", " ", "\t", "\n", "\r\n", "\n\n", "\u2028"]
texts = st.text() | st.lists(st.sampled_from([*WORDS, *MARKER_COUNT]), max_size=30).map("".join)
quick = settings(max_examples=60)


def warm_up(text, source="negative", **more):
    """The rewrite, and what the model read."""
    model = fake_model(**more)
    return model.transfer(text, "positive", source), model.rewriter.token_rewriter.read


@quick
@given(st.lists(texts, min_size=1, max_size=3))
def test_only_the_word_that_the_model_changed_differs(parts):
    text = " cold and ".join(parts)
    result = fake_model().report(text, "positive", "negative", threshold=0)
    check(result)
    assert [(e.old, e.new.lower()) for e in result.edits] == [("cold", "fresh")] * (len(parts) - 1)
    assert re.sub("(?i)fresh", "cold", result.output) == text


@quick
@given(texts, st.lists(st.sampled_from(["it", "n't", "good", "_num_", "$", ".", ",", "``"])))
def test_any_rewrite_is_its_edits_and_has_no_new_placeholder(text, words):
    result = fake_model(says=" ".join(words)).report(text, "positive", "negative", threshold=0)
    check(result)
    assert "_num_" in text or "_num_" not in result.output.lower()


@pytest.mark.parametrize(
    ("source", "output", "edits"),
    [
        ("It was cold.", "It was not cold.", [Edit(6, 6, "", " not")]),
        ("😀 It wasn't so good", "😀 It was good", [Edit(5, 14, "wasn't so", "was")]),
        (
            "Bad tea, bad.",
            "Good tea, fine.",
            [Edit(0, 3, "Bad", "Good"), Edit(9, 12, "bad", "fine")],
        ),
        ("汤是凉的。", "汤是热的。", [Edit(2, 3, "凉", "热")]),
    ],
)
def test_edits_are_whole_words(source, output, edits):
    assert find_edits(source, output) == edits


@pytest.mark.parametrize(
    "text",
    [
        "The soup was cold.",
        "the soup was cold .",
        "Zoë's café… ½ price 😀 was cold",
        "the\tsoup was cold .",
        " The soup was cold.\r\n\r\nThe bread and the\ntea were cold too. Ask for Marisol.\n",
        "cold " * 30 + "x" * 100,
    ],
)
def test_only_the_edits_change(text):
    assert warm_up(text)[0] == text.replace("cold", "fresh")


@pytest.mark.parametrize("source", ["negative", None])
def test_among_several_sentences_only_those_in_the_source_style_change(source):
    text = "The tea was great. It was Tuesday. The soup was cold. Ask for Marisol."
    assert warm_up(text, source) == (text.replace("cold", "fresh"), ["the soup was cold ."])


def test_the_threshold_sets_how_clear_the_style_has_to_be():
    text, model = "It was tuesday. The tea was great.", fake_model()
    assert model.transfer(text, "positive", threshold=0.7) == "It was good. The tea was great."
    assert model.transfer(text, "positive", threshold=0.8) == text


@pytest.mark.parametrize(
    "text", ["Ask for Marisol.", "The tea was great.", "It was so. 😀 ... 20!"]
)
def test_a_lone_sentence_of_a_given_style_always_goes_to_the_model(text):
    assert len(warm_up(text, window=20)[1]) == 1


def test_a_line_in_the_corpus_form_is_one_sentence():
    line = "great ! we had _num_ . the soup was cold . "
    assert warm_up(line, window=20) == (line.replace("cold", "fresh"), [line.strip()])


def test_a_long_sentence_is_cut_at_its_commas():
    _, read = warm_up("The food was cold, and the soup was fresh.")
    assert read == ["the food was cold .", "and the soup was fresh ."]


def test_an_unknown_name_keeps_its_position_for_the_model():
    assert warm_up("Zoë's tea was cold.") == ("Zoë's tea was fresh.", ["it 's tea was cold ."])


def test_the_model_reads_numbers_as_the_corpus_has_them():
    assert warm_up("Cold, 20 for $4.50.") == (
        "Fresh, 20 for $4.50.",
        ["cold , _num_ for $ _num_ ."],
    )


@pytest.mark.parametrize(
    ("text", "written", "expected"),
    [
        ("A rude 20 minutes.", "a great _num_ minutes .", "A great 20 minutes."),
        ("The soup was cold.", "the soup was $ _num_ good .", "The soup was good."),
        ("So rude waiters.", "_num_ great waiters .", "Great waiters."),
        ("two was cold .", "_num_ was good .", "two was good ."),
        ("$ _num_ was bad .", "good , $ _num_ .", "good , $ _num_ ."),
        ("The soup was cold.", "_num_", "The soup was cold."),
    ],
)
def test_a_placeholder_comes_out_only_if_it_went_in(text, written, expected):
    assert warm_up(text, says=written, window=20)[0] == expected


def test_other_corpora_have_other_placeholders():
    assert find_number_placeholder(["number", "num_", "num_extend", "num_num"]) == "num_num"
    assert find_number_placeholder(["number", "snake_case"]) is None


@pytest.mark.parametrize(
    ("text", "written", "expected"),
    [
        ("The soup was cold.", "the soup was so so so so good .", "The soup was so good."),
        ("the soup was cold .", "the soup was so so good . . .", "the soup was so so good ."),
        ("so so so cold .", "so so so good .", "so so so good ."),
        ("the soup was cold .", "so so soup .", "so so soup ."),
        ("the soup was cold .", "很好很好很好 .", "很好 ."),
    ],
)
def test_no_word_comes_three_times_running_unless_the_text_had_it(text, written, expected):
    assert warm_up(text, says=written)[0] == expected


def test_tokenised_text_with_extra_spaces_stays_tokenised():
    bare = Conventions(lowercase=True, tokenised=True, contractions="bare")
    assert (
        restore("well ,  it can work . ", "well , it can t work !", bare)
        == "well ,  it can t work ! "
    )


@pytest.mark.parametrize("text", ["Привет, мир.", "20!"])
def test_the_model_is_not_shown_marks_alone(text):
    assert warm_up(text) == (text, [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [("a" * (MAX_TEXT_LENGTH + 1), "limit"), ("bad \udc80", "Unicode")],
    ids=[0, 1],
)
def test_unusable_text_is_refused(text, cause):
    with pytest.raises(UserError, match=cause):
        warm_up(text)
