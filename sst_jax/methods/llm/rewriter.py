"""Rewriting with a trained adapter."""

import dataclasses
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from sst_jax.data.tokens import Ids, Ragged, Tokenizer
from sst_jax.methods.llm.config import LlmConfig, TransferConfig
from sst_jax.methods.llm.generation import complete_lines, encode_prompt, set_inference_dtype
from sst_jax.methods.llm.retries import Failure, propose_until_accepted
from sst_jax.methods.llm.template import Template
from sst_jax.methods.rewriting import TokenAdapter, TokenRewrites, load_scorer
from sst_jax.nn.scorers import Scorer
from sst_jax.pretrained.llama import PretrainedLlama
from sst_jax.pretrained.lora import load_adapted_model
from sst_jax.store.loaded import LoadedRun


def _find_failures(rewrites: Mapping[str, str]) -> dict[str, Failure]:
    return {
        source: "copy" if rewrite else "drift"
        for source, rewrite in rewrites.items()
        if rewrite in (source, "")
    }


@dataclasses.dataclass(frozen=True)
class AdapterRewriter:
    """A `TokenRewriter` on the run's `tokenizer`. `model` reads the text with its own."""

    model: PretrainedLlama
    styles: tuple[str, ...]
    tokenizer: Tokenizer
    scorer: Scorer

    def __call__(
        self, sentences: Ragged, source: Ids, target: Ids, options: TransferConfig
    ) -> TokenRewrites:
        model = self.model
        template = Template.from_styles(model.tokenizer, self.styles)
        prefix = encode_prompt(model, template.prefix)

        def propose_rewrites(style: int, texts: list[str], biases: list[float]) -> list[str]:
            inputs = [[*ids, *template.suffixes[style]] for ids in model.tokenizer.encode(texts)]
            return complete_lines(model, prefix, inputs, biases)

        texts = self.tokenizer.decode(sentences.tolist())
        for style in np.unique(target).tolist():
            rows, propose_fn = np.flatnonzero(target == style), partial(propose_rewrites, style)
            sources = [texts[row] for row in rows]
            accepted = propose_until_accepted(propose_fn, _find_failures, sources, options.attempts)
            for row in rows:
                texts[row] = accepted.get(texts[row], texts[row])
        return TokenRewrites(Ragged.from_rows(self.tokenizer.encode(texts)))


def list_stages(_directory: Path, _config: LlmConfig) -> tuple[str, ...]:
    return "classifier", "adapter"


def load_rewriter(run: LoadedRun, config: LlmConfig) -> TokenAdapter:
    directory, adapter = run.get_stage_directory("adapter"), run.load_params("adapter")
    model = load_adapted_model(directory, config.pretrained, adapter)
    model, scorer = set_inference_dtype(model, config.precision), load_scorer(run, config)
    token_rewriter = AdapterRewriter(model, run.record.styles, run.processor.tokenizer, scorer)
    rewriter = TokenAdapter(run, config, token_rewriter, model.module)
    rewriter.can_omit_spans = False
    return rewriter
