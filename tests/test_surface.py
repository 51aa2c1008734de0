import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sst_jax.text.surface import Conventions, normalise, replace_plain_words, restore

YELP = Conventions(lowercase=True, tokenised=True)
AMAZON = Conventions(lowercase=True, tokenised=True, contractions="bare")
WHOLE = Conventions(lowercase=True, tokenised=True, contractions="whole")
LOWER = Conventions(lowercase=True, tokenised=False)
CASED = Conventions(lowercase=False, tokenised=True)
PLAIN = Conventions(lowercase=False, tokenised=False)

conventions = st.sampled_from([YELP, AMAZON, WHOLE, LOWER, CASED, PLAIN])
pieces = ["The", "soup", "I", "CAN'T", "it’s", "Dr.", "4.5", "Zoë", "😀", *" \t\n.,!'\"($-"]
texts = st.text() | st.lists(st.sampled_from(pieces)).map("".join)
seeded = settings(derandomize=True, deadline=None, database=None, max_examples=200)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["i ca n't go .", "it 's fine !"], YELP),
        (["i can t go . ", "fine ,  thanks . "], AMAZON),
        (["i can't go .", "fine !"], WHOLE),
        (["it was cold.", "fine, thanks"], LOWER),
        (["It was cold .", "Fine !"], CASED),
        (["It was cold.", "fine, thanks"], PLAIN),
        (["汤是凉的。", "服务很好！", "wifi很快"], PLAIN),
        ([], PLAIN),
    ],
)
def test_conventions_are_measured(lines, expected):
    assert Conventions.of(lines) == expected


def test_the_sample_covers_every_style():
    assert Conventions.of(["so good ."] * 9000 + ["Very good."] * 9000) == PLAIN


@pytest.mark.parametrize(
    ("text", "convention", "expected"),
    [
        ("I can't believe it's cold.", YELP, "i ca n't believe it 's cold ."),
        ("I can’t believe it’s cold.", AMAZON, "i can t believe it s cold ."),
        ("I can't believe it's cold.", WHOLE, "i can't believe it's cold ."),
        ("I can't, Bob.", LOWER, "i can't, bob."),
        ("I can't, Bob.", CASED, "I ca n't , Bob ."),
        ("I can't,  Bob.", PLAIN, "I can't,  Bob."),
        ("it's awful !", YELP, "it 's awful !"),
        ("bad. never again", YELP, "bad . never again"),
        ('A "steak" ($4.50)... wow!!', YELP, "a `` steak '' ( $ 4.50 ) ... wow ! !"),
        ("Dr. O'Neil was so-so at 7:30.", YELP, "dr. o'neil was so-so at 7:30 ."),
        ("Cafe\u0301 was awful😀", YELP, "cafe\u0301 was awful 😀"),
    ],
)
def test_normalise(text, convention, expected):
    assert normalise(text, convention) == expected


@pytest.mark.parametrize("end", ["", " .", " ! "])
@pytest.mark.parametrize(
    "line",
    [
        "dr. lee did n't charge $ _num_ , and it 's so-so ...",
        "tea w/ milk  ,  `` fresh '' at 7:30",
    ],
)
def test_corpus_lines_come_back_unchanged(line, end):
    assert normalise(line + end, YELP) == line + end


@pytest.mark.parametrize(
    ("original", "rewrite", "expected"),
    [
        ("The food was cold.", "the food was n't bad .", "The food wasn't bad."),
        ("The food wasn't good.", "the food was good .", "The food was good."),
        ("I can't go.", "i can go !", "I can go!"),
        ("It’s cold.", "it is n't cold .", "It isn’t cold."),
        ("Awful soup.", "great soup .", "Great soup."),
        ("Not worth it.", "worth it .", "Worth it."),
        ("Cold. Awful soup.", "hot . great soup , i think .", "Hot. Great soup, I think."),
        ("awful soup, Bob", "great soup , bob", "great soup, Bob"),
        ("THE FOOD WAS COLD!", "the food was n't bad !", "THE FOOD WASN'T BAD!"),
        ("It was AWFUL today.", "it was great today .", "It was GREAT today."),
        ("  McRib\twas  cold \n", "mcrib was hot", "  McRib\twas  hot \n"),
        ("It was\tcold.", "it was not cold .", "It was\tnot cold."),
        ("It was\tcold.", "it was n't cold .", "It wasn't\tcold."),
        ("Soup was\nnot good.", "soup was good .", "Soup was\ngood."),
        ("Soup was not\ngood.", "soup was good .", "Soup was\ngood."),
        ("Cold...awful (bad).", "hot ... great ( very good ) .", "Hot...great (very good)."),
        ('A "bad" meal.', "a `` good '' meal .", 'A "good" meal.'),
        ("A meal.", "a `` meal '' for $ 5 .", 'A "meal" for $5.'),
        ("The soup was cold .", "the soup was hot .", "The soup was hot ."),
        (
            "Zoë's café… ½ price 😀 was awful",
            "zoë 's café … ½ price 😀 was great",
            "Zoë's café… ½ price 😀 was great",
        ),
        ("the soup was cold .", "the soup was n't cold .", "the soup was n't cold ."),
        ("Cold.", "", ""),
    ],
)
def test_restore(original, rewrite, expected):
    assert restore(original, rewrite, YELP) == expected


@pytest.mark.parametrize(
    ("original", "rewrite", "expected"),
    [
        ("Good soup.", "not good soup .", "Not good soup."),
        ("Marisol was rude.", "sadly marisol was rude .", "Sadly Marisol was rude."),
        ("I was rude.", "sadly i was rude .", "Sadly I was rude."),
        ("McRib was not so good.", "was not so good , mcrib .", "Was not so good, McRib."),
        ("Good soup was it.", "soup was it , good .", "Soup was it, good."),
        ("A Good Little Box", "a bad little box", "A Bad Little Box"),
        ("Ask for Marisol.", "ask for soup .", "Ask for soup."),
        ("Soup was\ngood.", "soup , sadly , was good .", "Soup, sadly, was\ngood."),
    ],
)
def test_names_keep_their_capitals_and_common_words_follow_their_place(original, rewrite, expected):
    assert restore(original, rewrite, YELP, {"good", "soup", "i"}) == expected


@pytest.mark.parametrize(
    ("original", "rewrite", "convention", "expected"),
    [
        ("It works, Bob.", "it doesn t work ,  bob . ", AMAZON, "It doesn't work, Bob."),
        ("I can't fault size S.", "i can t like size s .", AMAZON, "I can't like size S."),
        ("I like it.", "i don't like it .", WHOLE, "I don't like it."),
        ("I like NYC.", "i don't like nyc :(", LOWER, "I don't like NYC :("),
        ("I like it.", "I do n't like Rome .", CASED, "I don't like Rome."),
        ("汤是凉的。", "汤是热的。", PLAIN, "汤是热的。"),
    ],
)
def test_restore_under_other_conventions(original, rewrite, convention, expected):
    assert restore(original, rewrite, convention) == expected


@seeded
@given(texts, conventions)
def test_no_edit_gives_the_text_back(text, convention):
    assert restore(text, normalise(text, convention), convention) == text


@seeded
@given(texts, texts, st.sampled_from([YELP, AMAZON, WHOLE, LOWER, CASED]))
def test_only_the_edited_word_changes(head, tail, convention):
    original = f"So {head} was dreadful and {tail}"
    rewrite = normalise(original, convention).replace("dreadful", "superb")
    assert restore(original, rewrite, convention) == original.replace("dreadful", "superb")


@seeded
@given(texts, texts)
def test_any_rewrite_keeps_its_letters(original, rewrite):
    def letters(text):
        return [c for c in text.upper().casefold() if c.isascii() and c.isalnum()]

    assert letters(restore(original, rewrite, YELP)) == letters(rewrite)


@seeded
@given(*[st.lists(st.sampled_from(["so", "soup", "Bad", "bad,", "I", "wasn't"]), max_size=6)] * 2)
def test_the_shortcut_agrees_with_restore(old_words, new_words):
    original = " ".join(["The", *old_words, "today."])
    source, rewrite = (
        normalise(original, YELP),
        normalise(" ".join(["The", *new_words, "now."]), YELP),
    )
    assert replace_plain_words(original, source, rewrite) in (
        None,
        restore(original, rewrite, YELP),
    )
