"""Only prose is edited: protected spans, endings, seams and contractions come back as typed."""

import dataclasses
import random
import re

import numpy as np
import pytest
from fake_model import check, fake_model

import sst_jax
from sst_jax.data.tokens import Ragged
from sst_jax.methods.rewriting import Candidates, TokenRewrites
from sst_jax.text.grammar import breaks_contraction
from sst_jax.text.punctuation import find_style_marks

# In a template, COLD marks each word that must flip. Every lower-case "cold" must stay.
TEMPLATES = [
    "The soup was COLD, see https://example.com/cold?a=cold_1&b=(cold)",
    "See www.cold.com or cold.dev/cold, s3://cold/cold, since the soup was COLD.",
    "Email cold.soup@example.com, the soup was COLD.",
    "The soup was COLD #cold #neveragain",
    "@cold the soup was COLD.",
    r"The soup in /usr/cold/a, ~/cold, ./cold, C:\cold\a and cold.txt was COLD.",
    "The soup was <b>COLD</b>.",
    '<a href="/cold" title="a > cold">COLD soup</a>',
    "<p>COLD soup</p><p>COLD tea<br>COLD bread</p>",
    "<div\n  class=cold>\n\n    <p>COLD soup</p>\n</div>",
    "COLD soup <!-- cold\n\ncold --> <script>cold\n\ncold</script> <code>cold</code>",
    "<style>\n.cold { cold: 1 }\n</style>\nCOLD soup",
    "The soup was **COLD**, the tea _COLD_ and the bread ~~COLD~~.",
    '[COLD soup](/cold "cold") and ![COLD tea](cold.png) and [COLD bread][cold] and [cold]',
    "[![COLD soup](cold.png)](/cold)\n\n[cold]: /cold",
    "The `cold` and ``a ` cold`` soup was COLD.",
    "# COLD soup\n\n```sh\ncold\n\ncold\n```\n\n    cold\n\n~~~\ncold\n~~~\n> COLD tea",
    "---\ntitle: cold\n---\nCOLD soup",
    "| a | b |\n|---|---|\n| COLD soup | `cold` |",
    "1. COLD soup\r\n2. COLD tea\r\n   - [x] COLD bread\r\n\r\n• COLD soup\r\nb) COLD tea",
    "The soup &amp; tea was&nbsp;COLD &#128512;",
    "The soup was COLD:( :cold: {cold} {{ cold }} --cold cold_soup cold() cold=1",
    "Order #48213 of 03/04/2024 at 7:30 pm for $1,299.50 was COLD, call +1 (555) 123-4567.",
    "\tThe soup was COLD.",
    "The soup was COLD\nThe tea was\nCOLD",
    "~~~ COLD soup is not a fence",
    "The café was COLD… 😀",
    r'COLD soup in C:\my cold soup\a.txt, /home/my cold tea/ and "my cold soup.docx" was COLD.',
    "<div>\n\n    The soup was COLD.\n</div>",
    "The soup was &quot;COLD&quot;, and $$x = cold$$",
    *(f"The soup was COLD{ending}" for ending in ["", "...", "?!", " !!!", ",", '."', "!" * 99]),
]
SPANS = [
    "https://example.com/worst-food?rating=bad#awful",
    "www.terrible-service.com",
    "bad.service@example.com",
    "#worst",
    "@bad_guy",
    "/usr/local/bad/worst.txt",
    r"C:\Users\bad\notes.docx",
    "`not_good()`",
    "<br>",
    '<img alt="bad food" src="x.png">',
    "<!-- terrible -->",
    "&amp;",
    ":(",
    "48213",
    "03/04/2024",
    "March 3, 2024",
    "7:30 pm",
    "$12.50",
    "(555) 123 4567",
    "Zofia Kowalczyk",
    "McDonald",
]
SENTENCES = [
    "The room was dirty and smelled awful.",
    "Our waiter was rude to everyone.",
    "I will never come back here.",
    "The update is slow and terrible.",
    "We were very disappointed with the breakfast.",
    "This is the worst support I have ever had.",
    "The delivery was late and the pizza was cold.",
    "I would not recommend this hotel.",
]


@pytest.fixture(scope="module")
def bundled():
    return sst_jax.load()


class RankedRewriter:
    """Proposes `texts` for every sentence, best first."""

    def __init__(self, model, texts):
        self.scorer, self.rows = model.rewriter.token_rewriter.scorer, model.tokenizer.encode(texts)

    def __call__(self, sentences, source, target, options):
        owners, ranks = np.divmod(np.arange(len(sentences) * len(self.rows)), len(self.rows))
        candidates = Candidates(Ragged.from_rows(self.rows * len(sentences)), owners, -1.0 * ranks)
        return TokenRewrites(Ragged.from_rows(self.rows[:1] * len(sentences)), None, candidates)


def make_ranked_model(*texts, window=20):
    model = fake_model(window)
    model.rewriter.token_rewriter = RankedRewriter(model, list(texts))
    return model


def check_inserted_spans(model, sentences, count, **options):
    """Put spans between the words of `sentences`: all survive, and most sentences change."""
    rng, texts, inserted = random.Random(0), [], []
    for _ in range(count):
        words = rng.choice(sentences).split()
        spans = rng.sample(SPANS, rng.choice([1, 1, 2]))
        indices = sorted(rng.choices(range(1, len(words) + 1), k=len(spans)))
        for index, span in reversed(list(zip(indices, spans, strict=True))):
            words.insert(index, span)
        texts.append(" ".join(words))
        inserted.append(spans)
    results = model.report(texts, "positive", "negative", min_acceptability=0, **options)
    for result, spans in zip(results, inserted, strict=True):
        check(result)
        assert re.search(
            ".*".join(rf"(?<!\S){re.escape(s)}(?![\w/])" for s in spans), result.output
        )
        assert re.findall(r"\d+", result.output) == re.findall(r"\d+", result.source)
    assert sum(result.output != result.source for result in results) > count / 2


@pytest.mark.parametrize("source", ["negative", None])
@pytest.mark.parametrize("template", TEMPLATES)
def test_only_prose_changes(template, source):
    result = fake_model(window=20).report(template.replace("COLD", "cold"), "positive", source)
    check(result)
    assert result.output == template.replace("COLD", "fresh")


@pytest.mark.parametrize("beams", [0, 4])
def test_spans_survive_in_sentences(bundled, beams):
    check_inserted_spans(bundled, SENTENCES, 100, beams=beams)


@pytest.mark.real
@pytest.mark.parametrize(("beams", "count"), [(0, 1000), (4, 400)])
def test_spans_survive_in_yelp_dev_sentences(bundled, real, beams, count):
    sentences = (real / "data/yelp/sentiment.dev.0").read_text().splitlines()
    check_inserted_spans(bundled, sentences, count, beams=beams)


@pytest.mark.parametrize(
    ("text", "damaging", "acceptable", "expected"),
    [
        ("cold soup at a.com", "good soup", "good soup at it", "good soup at a.com"),
        ("20 was cold", "it was good _num_", "_num_ was good", "20 was good"),
        ("tea for 20 was cold", "tea for $ _num_ was good", "tea for _num_ was good", None),
        ("tea was cold", "tea was 1234", "tea was good", None),
        ("tea was <b>cold</b> soup", "tea was soup", "tea was good soup", None),
        ("tea was **so cold** soup", "tea was soup", "tea was good soup", "tea was **good** soup"),
        ("tea was cold", "tea was cold . good", "tea was good", None),
        ("tea was 'cold'", "tea was good", "tea was ' good '", None),
        ("No. 5 was cold", "good . _num_ was good", "_num_ was good", None),
        ("tea was cold.", "tea was cold !", "tea was good !", None),
        ("i ca n't wait cold", "i ca good n't wait cold", "i ca n't wait good", None),
    ],
)
def test_a_damaging_candidate_gives_way_to_the_next(text, damaging, acceptable, expected):
    result = make_ranked_model(damaging, acceptable).report(text, "positive", "negative")
    assert result.output == (expected or text.replace("cold", "good"))
    assert [candidate.text for candidate in result.sentences[0].candidates] == [result.output]
    assert make_ranked_model(damaging).transfer(text, "positive", "negative") == text


def test_names_stay_and_other_capitals_flip(bundled):
    names = {
        "Best Western has friendly staff.": "Best Western",
        "I love Best Buy.": "Best Buy",
        "We had a great stay at the Good Nite Inn.": "Good Nite Inn",
        "Great Clips gave me a great haircut.": "Great Clips",
        "Marisol was wonderful.": "Marisol",
        "Mike, you were wonderful.": "Mike",
        "Lovely room, thanks Mr. Good.": "Mr. Good",
        "Great Staff at Best Western": "Best Western",
    }
    for beams in (0, 4):
        outputs = bundled.transfer(
            names.keys(), "negative", "positive", beams=beams, min_acceptability=0
        )
        assert all(name in output for name, output in zip(names.values(), outputs, strict=True))
        assert not names.keys() & outputs
    assert "Mike Love" in bundled.transfer("Thanks, Mike Love", "positive", "negative")
    assert "Friday" in bundled.transfer("Happy Friday!", "negative", "positive")
    assert bundled.transfer("John Smith", "positive", "negative") == "John Smith"
    texts = ["The food was AWFUL", "Worst Service Ever", "Terrible Thai food.", "It was Awful."]
    outputs = bundled.transfer(texts, "positive")
    assert bundled.classify(outputs) == ["positive"] * 4
    assert outputs[0].split()[-1].isupper() and outputs[1].istitle() and "Thai" in outputs[2]


def test_unknown_words_and_contractions_stay_whole(bundled):
    cafe, contraction = bundled.transfer(["The café was terrible.", "It ain't good."], "positive")
    assert re.fullmatch(r"The café was \w+\.", cafe)
    assert contraction != "It ain't good." and not re.search(r"\bai\b", contraction)


@pytest.mark.parametrize(
    ("source", "rewrite", "expected"),
    [
        ("i ca n't go", "i will definitely n't go", True),
        ("i don't go", "i don go", True),
        ("i 'm sad", "we 'm glad", True),
        ("i do go", "i do n't go", False),
        ("marcy 'll go", "marcy 'll stay", False),
    ],
)
def test_broken_contractions_are_detected(source, rewrite, expected):
    assert breaks_contraction(source, rewrite) is expected


@pytest.mark.parametrize("apostrophe", ["&#39;", "&rsquo;", "`", "´"])
def test_a_contraction_is_edited_whole_with_any_apostrophe(bundled, apostrophe):
    texts = ["I don't like it.", "They're rude."]
    expected = [text.replace("'", apostrophe) for text in bundled.transfer(texts, "positive")]
    assert bundled.transfer([t.replace("'", apostrophe) for t in texts], "positive") == expected


def test_a_final_dash_stays():
    model = make_ranked_model("tea was good .")
    assert model.transfer("Tea was cold --", "positive", "negative") == "Tea was good --"


def test_a_seam_gains_no_mark_or_capital():
    text = "The soup was cold, the bread was cold, the tea was cold"
    output = make_ranked_model("the soup was good !", window=6).transfer(text, "positive")
    assert output == "The soup was good, the soup was good, the soup was good"


@pytest.mark.parametrize("unit", ["cold,", "cold ", "Cold soup. ", "<b>cold</b> ", "(cold. "])
def test_a_long_text_is_rewritten_throughout(unit):
    text = unit * (30_000 // len(unit))
    output = fake_model().transfer(text, "positive", "negative")
    assert output == text.replace("cold", "fresh").replace("Cold", "Fresh")


@pytest.mark.parametrize("opener", ["```", "<script>", "<!--", '<a href="'])
def test_an_unclosed_construct_does_not_reach_other_texts(opener):
    assert fake_model().transfer([f"a\n{opener}", "cold"], "positive")[1] == "fresh"


def test_classify_reads_only_prose():
    texts = ['<a href="/cold/rude">good</a> `cold`', "cold https://example.com/good/great"]
    assert fake_model().classify(texts) == ["positive", "negative"]


@pytest.mark.parametrize("texts", [{"text": ["cold"]}, b"cold", None, 3, [["cold"]]])
def test_other_containers_are_refused(texts):
    with pytest.raises(sst_jax.UserError, match="string"):
        fake_model().transfer(texts, "positive")


def test_style_names_are_case_insensitive():
    assert fake_model().transfer("cold", "Positive", "NEGATIVE") == "fresh"


@pytest.mark.parametrize(("exclamation_count", "expected"), [(2, ""), (8, "!.")])
def test_style_marks_are_measured(exclamation_count, expected):
    endings = [2] * (20 - exclamation_count) + [3] * exclamation_count
    sentences = np.array([[1, ending] for ending in endings])
    pieces = [b"", b" so", b" .", b" !"]
    assert find_style_marks(sentences, np.repeat([0, 1], 10), pieces) == expected


def test_an_ending_changes_where_it_is_a_style_mark():
    model = make_ranked_model("the soup was good .")
    assert model.transfer("The soup was cold", "positive") == "The soup was good"
    model.rewriter.processor = dataclasses.replace(model.rewriter.processor, style_marks=".")
    assert model.transfer("The soup was cold", "positive") == "The soup was good."


@pytest.mark.parametrize(
    ("text", "rewrite", "expected"),
    [
        ("A cold tea.", "a excellent tea .", "An excellent tea."),
        ("An awful tea.", "an good tea .", "A good tea."),
        ("A cold tea.", "an useful tea .", "A useful tea."),
        ("A apple was cold.", "a apple was good .", "A apple was good."),
    ],
)
def test_an_article_suits_a_new_word(text, rewrite, expected):
    assert make_ranked_model(rewrite).transfer(text, "positive", "negative") == expected


def test_a_number_placeholder_is_protected_from_a_model_that_lacks_it(bundled):
    assert bundled.rewriter.processor.number_placeholder is None
    output = bundled.transfer("we got _num_ awful burgers .", "positive", "negative")
    assert re.fullmatch(r"we got _num_ (?!awful)[a-z]+ burgers \.", output)


def test_a_model_that_drops_substitutes_gets_the_sentence_without_them():
    text = "Zoë's tea was cold for 20, see a.com"
    model = fake_model(window=20, says="tea was good for , see .")
    assert model.transfer(text, "positive") == text.replace("cold", "good")
    assert model.rewriter.token_rewriter.read[1] == "tea was cold for , see ."
