import base64
import dataclasses
import hashlib
import itertools
import json
import random
import re
from html.parser import HTMLParser

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from sst_jax.evaluation import report
from sst_jax.evaluation.report import page
from sst_jax.evaluation.report.edits import compute_edits
from sst_jax.evaluation.results import Difference, Direction, Estimate, Evaluation, Scores
from sst_jax.evaluation.systems import Rewrite, System

MARKUP_TEXT = "</script><img src=//x> $\\frac$ *a* `b` [c](d) e\\|f &amp; 好"


@dataclasses.dataclass
class Element:
    tag: str
    attributes: dict
    section: str
    text: str = ""


class ParsedDocument(HTMLParser):
    """The elements of a document, each with all the text inside it."""

    def __init__(self, html):
        super().__init__()
        self.elements, self.open = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        sections = [e.attributes["id"] for e in self.open if e.tag == "section"]
        self.elements.append(Element(tag, dict(attributes), "".join(sections)))
        if tag not in ("meta", "input"):
            self.open.append(self.elements[-1])

    def handle_endtag(self, tag):
        assert self.open.pop().tag == tag

    def handle_data(self, data):
        for element in self.open:
            element.text += data

    def find(self, tag, section=None):
        return [e for e in self.elements if e.tag == tag and section in (None, e.section)]

    def get_texts(self, tag, section=None):
        return [e.text.strip() for e in self.find(tag, section)]

    @property
    def rewrites(self):
        return json.loads(self.find("script")[0].text)


def make_scores(name, pairs=(("bad food", "good food"),), signature="nrefs:4|lc", **values):
    rewrites = [Rewrite(source, "negative", "positive", output) for source, output in pairs]
    values = values or {"acc_domain": 80.0, "g_bleu": 40.0}
    return Scores(
        System(name, rewrites),
        {column: Estimate(v, v - 1, v + 2, signature) for column, v in values.items()},
        "great",
        [Direction("negative", "positive", len(rewrites), {"acc_domain": 61.5})],
        {"acc_domain": [100.0 * ("good" in r.output) for r in rewrites]},
    )


def make_evaluation(*systems):
    return Evaluation(list(systems), {}, None, {})


@pytest.fixture(scope="module")
def evaluation():
    weak = make_scores("weak", signature="nrefs:1|lc", acc_domain=20.0, g_bleu=50.0)
    differences = {"acc_domain": Difference(-60.0, -63.0, -57.0, 0.002)}
    return Evaluation(
        [
            dataclasses.replace(make_scores("sound"), unstable=()),
            dataclasses.replace(weak, unstable=("acc_domain",), differences=differences),
        ],
        missing={"ppl": "no network"},
        baseline="sound",
        thresholds={"acc_domain": 35.0, "t_ppl": 90.0},
    )


def test_html_contains_every_result(evaluation):
    document = ParsedDocument(report.html(evaluation))
    assert document.get_texts("td", "scores") == [
        *("stable", "80.0a79.0 to 82.0", "40.0a39.0 to 42.0"),
        *("unstable", "† 20.0b19.0 to 22.0", "50.0b49.0 to 52.0"),
    ]
    assert "acc_domain below 35.0 or t_ppl above 90.0" in document.get_texts("p", "scores")[0]
    assert document.get_texts("dt", "scores") + document.get_texts("dd", "scores") == [
        "ppl",
        "no network",
    ]
    assert document.get_texts("small", "columns")[:2] == ["a nrefs:4|lc", "b nrefs:1|lc"]
    assert document.get_texts("td", "differences") == ["-60.0-63.0 to -57.0p = 0.002"]
    assert document.get_texts("td", "directions")[:3] == ["negative → positive", "1", "61.5"]
    assert {"sound", "weak", "Content kept: g_bleu"} <= set(document.get_texts("text", "plot"))


def test_html_loads_nothing_and_escapes_user_text():
    name = "$\\frac$ <img src=//x> 好\udcff"
    system = make_scores(name, [(MARKUP_TEXT, f"<!-- {MARKUP_TEXT}")], MARKUP_TEXT)
    html = report.html(Evaluation([system], {"ppl": MARKUP_TEXT}, name, {}))
    document = ParsedDocument(html.encode().decode())
    for element in document.elements:
        assert "src" not in element.attributes
        assert all(v.startswith("#") for k, v in element.attributes.items() if k.endswith("href"))
    assert not re.search(r"url\((?!#)|@import", html)
    assert "$\\frac$ <img src=//x> 好\\udcff" in document.get_texts("text", "plot")
    assert document.get_texts("dd", "scores") == [MARKUP_TEXT]
    assert document.rewrites["sentences"][0]["source"] == MARKUP_TEXT
    _, script = document.find("script")
    digest = base64.b64encode(hashlib.sha256(script.text.encode()).digest()).decode()
    policy = document.find("meta")[1].attributes["content"]
    assert "default-src 'none'" in policy and f"script-src 'sha256-{digest}'" in policy


def test_rewrites_are_joined_on_their_source():
    first = make_scores("a", [("x", "good x"), ("y", "y"), ("x", "x")], self_bleu=1.0)
    second = make_scores("b", [("z", ""), ("x", "x good")], self_bleu=1.0)
    second.by_sentence["ppl"] = [float("nan"), 12.34]
    document = ParsedDocument(report.html(make_evaluation(first, second)))
    assert not document.find("svg")  # nothing has an accuracy to plot
    assert [(s["source"], s["outputs"]) for s in document.rewrites["sentences"]] == [
        ("x", [[["", "", "good", " x"], [100, None]], [["x ", "", "good", ""], [100, 12.3]]]),
        ("y", [[["y"], [0, None]], None]),
        ("x", [[["x"], [0, None]], None]),
        ("z", [None, [["", "z", "", ""], [0, None]]]),
    ]


def test_a_limit_on_sentences_is_stated(monkeypatch):
    monkeypatch.setattr(page, "MAX_SENTENCES", 3)
    document = ParsedDocument(
        report.html(
            make_evaluation(make_scores("a", [(str(i), "") for i in range(9)], self_bleu=1.0))
        )
    )
    assert [s["source"] for s in document.rewrites["sentences"]] == ["0", "3", "6"]
    assert "3 of the 9 sentences" in document.get_texts("p", "rewrites")[0]


def test_dense_labels_do_not_overlap():
    rng = random.Random(0)
    cluster = [
        make_scores(f"system-{i:02}", acc_domain=rng.gauss(85, 3), self_bleu=rng.gauss(55, 3))
        for i in range(29)
    ]
    document = ParsedDocument(
        report.html(make_evaluation(*cluster, make_scores("far", acc_domain=2.0, self_bleu=100.0)))
    )
    assert "Content kept: self_bleu" in document.get_texts("text", "plot")
    width, corners = 9 * 0.6 * 9, []  # nine characters of a nine-point fixed-width font
    for label in document.find("text", "plot"):
        if label.text.startswith("system-"):
            x, y = float(label.attributes["x"]), float(label.attributes["y"])
            corners.append((x - width * ("anchor: end" in label.attributes["style"]), y))
    assert len(corners) == 29
    for (x, y), (other_x, other_y) in itertools.combinations(corners, 2):
        assert abs(x - other_x) >= width or abs(y - other_y) >= 9


@pytest.mark.parametrize(
    "source, output, spans",
    [
        ("it 's bad , i ca n't go .", "It’s bad, I can't go.", ["It’s bad, I can't go."]),
        ("i didn t say `` _num_ ''", 'i didn \' t say "_ num _"', ['i didn \' t say "_ num _"']),
        ("it was n't good .", "It was  GREAT.", ["It ", "was n't good", "was  GREAT", "."]),
        ("not good", "good", ["", "not", "", "good"]),
        ("菜很难吃。", "菜很好吃。", ["菜很", "难", "好", "吃。"]),
        ("खाना बुरा था", "खाना अच्छा था", ["खाना ", "बुरा", "अच्छा", " था"]),
    ],
)
def test_edits(source, output, spans):
    assert compute_edits(source, output) == spans


@given(st.text("ab nts'.\n好", max_size=20), st.text("ab nts'.\n好", max_size=20))
def test_edits_concatenate_to_the_output(source, output):
    assert (
        "".join(span for i, span in enumerate(compute_edits(source, output)) if i % 3 != 1)
        == output
    )


def render_markdown(evaluation):
    return ParsedDocument(
        MarkdownIt().enable(["table", "strikethrough"]).render(report.markdown(evaluation))
    )


def test_markdown_contains_every_result(evaluation):
    document = render_markdown(evaluation)
    assert document.get_texts("td")[5:] == [
        *("weak", "unstable", "1", "20.0 † (19.0 to 22.0) (b)", "50.0 (49.0 to 52.0) (b)"),
        *("weak", "-60.0 (-63.0 to -57.0), p = 0.002"),
    ]
    assert {"ppl: no network", "(a) nrefs:4|lc", "(b) nrefs:1|lc"} <= set(document.get_texts("li"))


def test_markdown_escapes_user_text():
    system = make_scores(f"{MARKUP_TEXT}\n# x", signature=f"`{MARKUP_TEXT}", self_bleu=5.0)
    document = render_markdown(Evaluation([system], {"ppl": MARKUP_TEXT}, None, {}))
    assert document.get_texts("td") == [f"{MARKUP_TEXT} # x", "1", "5.0 (4.0 to 7.0)"]
    assert {f"ppl: {MARKUP_TEXT}", f"`{MARKUP_TEXT}"} <= set(document.get_texts("li"))
    assert "too few systems" in document.get_texts("p")[0]
