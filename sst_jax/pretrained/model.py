"""A loaded pretrained model, with batched inference on any number of texts."""

import dataclasses
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array
from tokenizers import CompiledTokenizer

from sst_jax.batching import scale_row_count
from sst_jax.errors import UnavailableError
from sst_jax.nn.classifier import Params
from sst_jax.pretrained.network import Network
from sst_jax.pretrained.rows import Rows, iter_batches


@partial(jax.jit, static_argnums=(0, 1))
def _apply_method(network: Network, method: str, params: Params, rows: Rows) -> Array:
    # An accelerator's default precision rounds the operands, so scores would differ from a CPU's.
    with jax.default_matmul_precision("highest"):
        return getattr(network.bind({"params": params}), method)(rows)


@dataclasses.dataclass(frozen=True)
class Pretrained:
    name: str
    signature: str
    network: Network
    params: Params
    tokenizer: CompiledTokenizer
    special_ids: Sequence[int]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Return token ids with the model's special tokens added. Those in `texts` stay text."""
        encodings = self.tokenizer.encode_batch(
            texts,
            add_special_tokens=False,
            encode_special_tokens=True,
            padding=None,
            truncation=None,
        )
        return [
            [self.special_ids[0], *encoding.ids, *self.special_ids[1:]] for encoding in encodings
        ]

    def _run_batches(self, method: str, texts: Sequence[str]) -> Iterator[tuple[Rows, Any]]:
        sentences, max_length = self.encode(texts), self.network.max_length
        for text, sentence in zip(texts, sentences, strict=True):
            if len(sentence) > max_length:
                raise UnavailableError(
                    f"{self.name} accepts at most {max_length} tokens, and {text[:40]!r}... has "
                    f"{len(sentence)}"
                )
        for rows in iter_batches(sentences, self.network.causal, scale_row_count(1024)):
            yield rows, np.asarray(_apply_method(self.network, method, self.params, rows))

    def compute_nll(self, texts: Sequence[str]) -> np.ndarray:
        """Return each text's negative log-likelihood and token count, with shape (texts, 2)."""
        totals = np.zeros((len(texts) + 1, 2))
        for rows, nll in self._run_batches("compute_token_nll", texts):
            np.add.at(totals, rows.query_sentences, np.dstack([nll, np.ones_like(nll)]))
        return totals[1:]

    def _collect_token_outputs(self, method: str, texts: Sequence[str]) -> list[np.ndarray]:
        outputs_by_sentence: dict[int, np.ndarray] = {}
        for rows, outputs in self._run_batches(method, texts):
            for row, sentences, slots in zip(
                outputs, rows.query_sentences, rows.query_slots, strict=True
            ):
                outputs_by_sentence |= {
                    n: row[slots[sentences == n]] for n in set(sentences.tolist()) - {0}
                }
        return [outputs_by_sentence[n + 1] for n in range(len(texts))]

    def compute_hidden_states(self, texts: Sequence[str]) -> list[np.ndarray]:
        """Return an encoder's hidden state for each token of each text, including special ones."""
        return self._collect_token_outputs("compute_hidden_states", texts)

    def classify(self, texts: Sequence[str]) -> list[str]:
        labels = self.network.labels
        return [
            labels[logits[0].argmax()]
            for logits in self._collect_token_outputs("compute_label_logits", texts)
        ]
