import pytest

from sst_jax.evaluation import metrics
from sst_jax.training.dev import compute_self_bleu


@pytest.mark.parametrize(
    ("source", "output"),
    [
        ("อาหารร้านนี้แย่มาก", "อาหารร้านนี้ดีมาก"),
        ("このみせのすうぷはまずい", "このみせのすうぷはおいしい"),
        ("ອາຫານຮ້ານນີ້ບໍ່ແຊບ", "ອາຫານຮ້ານນີ້ແຊບ"),
        ("这家店的汤很凉", "这家店的汤很好"),
        ("यह खाना बहुत खराब था।", "यह खाना बहुत अच्छा था।"),
        ("bad soup", "good soup"),
        ("It's cold.", "it 's hot ."),
    ],
)
def test_dev_bleu_equals_the_evaluators(source, output):
    assert compute_self_bleu([source], [source]) == pytest.approx(100)
    expected = metrics.compute_bleu([output], [[source]]).value
    assert 0 < compute_self_bleu([source], [output]) == pytest.approx(expected)
