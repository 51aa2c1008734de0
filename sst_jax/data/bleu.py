"""The BLEU configuration that dev scores and `evaluate` share."""

import sacrebleu

from sst_jax.data.words import tokenize

# Effective order matters only where there is no 4-gram, as in one short sentence.
BLEU = sacrebleu.BLEU(tokenize="none", force=True, effective_order=True)


def join_tokens(text: str) -> str:
    """Return the tokens of `text` separated by spaces, which is the input that `BLEU` expects."""
    return " ".join(tokenize(text))
