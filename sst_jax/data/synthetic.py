"""A generated toy corpus of review sentences, which needs no download."""

import random

from sst_jax.data.styles import StyleText

# Sentence counts per style.
TRAIN_SIZE, DEV_SIZE, TEST_SIZE = 2000, 100, 100

# A topic's nouns, and the negative/positive adjectives that suit them.
_TOPICS = [
    (
        "food soup pizza pasta steak chicken fish rice bread burger sandwich curry omelette "
        "salmon lasagna pie lamb pork risotto chowder taco",
        "cold/hot bland/tasty stale/fresh disgusting/delicious awful/wonderful bad/good",
    ),
    (
        "coffee tea wine beer juice lemonade cocktail cider espresso latte smoothie",
        "watery/rich bitter/smooth overpriced/affordable terrible/great bad/good",
    ),
    (
        "staff waiter waitress manager owner chef host cashier bartender driver server barista",
        "rude/friendly careless/attentive useless/helpful grumpy/cheerful lazy/diligent "
        "horrible/amazing",
    ),
    (
        "service delivery checkout kitchen takeout",
        "slow/fast sloppy/careful poor/excellent terrible/great awful/wonderful",
    ),
    (
        "place room patio table bathroom lobby bar restaurant hotel cafe "
        "garden terrace bakery diner",
        "dirty/clean noisy/quiet cramped/spacious ugly/beautiful gloomy/bright horrible/amazing",
    ),
    (
        "chair sofa booth bench",
        "uncomfortable/comfortable wobbly/sturdy dirty/clean ugly/beautiful bad/good",
    ),
]
_SLOT_VALUES = {
    "very": "very really so quite always truly pretty incredibly",
    "when": "today tonight yesterday again lately",
    "day": "monday tuesday wednesday thursday friday saturday sunday",
    "person": "wife husband friend sister brother mother father son daughter boss "
    "uncle aunt cousin neighbour",
    "meal": "breakfast brunch lunch dinner",
    "well": "honestly overall frankly anyway",
}
_VERBS = "hated/loved disliked/liked"
# `a` and `b` describe `noun`, and `c` describes `other`, which is of another topic.
_TEMPLATES = [
    "the {noun} was {a} .",
    "the {noun} is {a} .",
    "{a} {noun} {when} .",
    "the {noun} was {very} {a} .",
    "the {noun} here is {very} {a} .",
    "our {noun} was {a} {when} .",
    "the {noun} was {a} and {b} .",
    "{well} , their {noun} is {a} .",
    "i {verb} the {noun} .",
    "we {verb} the {a} {noun} .",
    "my {person} said that the {noun} was {a} .",
    "we came on {day} and the {noun} was {a} .",
    "both of us thought that the {noun} was {very} {a} .",
    "at {meal} the {noun} was {very} {a} !",
    "{a} {noun} and {c} {other} .",
    "the {noun} was {a} and the {other} was {c} .",
]


def generate_corpus() -> dict[str, StyleText]:
    """Generate the corpus deterministically. A test reference inverts the polar words."""
    rng = random.Random(0)
    pairs: dict[tuple[str, str], None] = {}
    while len(pairs) < 2 * (TRAIN_SIZE + DEV_SIZE + TEST_SIZE):
        pairs[_sample_pair(rng)] = None
    # Short templates are exhausted early; shuffle to distribute them across the splits.
    shuffled = sorted(pairs, key=lambda _: rng.random())

    # Each pair is assigned to one style, so train is non-parallel and contains no reference.
    styles = {}
    for label, name in enumerate(("negative", "positive")):
        style_pairs = shuffled[label::2]
        texts = [pair[label] for pair in style_pairs]
        styles[name] = StyleText(
            train=texts[:TRAIN_SIZE],
            dev=texts[TRAIN_SIZE:-TEST_SIZE],
            test=texts[-TEST_SIZE:],
            references=[[pair[1 - label]] for pair in style_pairs[-TEST_SIZE:]],
        )
    return styles


def _sample_pair(rng: random.Random) -> tuple[str, str]:
    """Sample one sentence, and return its negative and its positive form."""
    (nouns, adjectives), (other_nouns, other_adjectives) = _sample_two(rng, _TOPICS)
    a, b = _sample_two(rng, adjectives.split())
    choices = {"noun": nouns, "other": other_nouns, "c": other_adjectives, "verb": _VERBS}
    slots = {
        slot: _sample_one(rng, words.split()) for slot, words in (choices | _SLOT_VALUES).items()
    }
    words = _sample_one(rng, _TEMPLATES).format(a=a, b=b, **slots).split()
    forms = [word.split("/") for word in words]
    return " ".join(form[0] for form in forms), " ".join(form[-1] for form in forms)


def _sample_one[T](rng: random.Random, items: list[T]) -> T:
    # Only random() is guaranteed to be reproducible across Python versions; choice() is not.
    return items[int(rng.random() * len(items))]


def _sample_two[T](rng: random.Random, items: list[T]) -> tuple[T, T]:
    first = _sample_one(rng, items)
    return first, _sample_one(rng, [item for item in items if item != first])
