"""The stages that train an editor, from scratch or from BART."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from sst_jax.config import Config, Schedule
from sst_jax.data.tokens import Ragged
from sst_jax.methods.fill.config import Round, TransferConfig
from sst_jax.methods.fill.examples import Seq2SeqExamples, make_infilling_examples
from sst_jax.methods.fill.fluency import Floats, Fluency, FluencyModule
from sst_jax.methods.fill.losses import compute_editor_loss
from sst_jax.methods.fill.rewriter import FillRewriter
from sst_jax.methods.fill.rounds import RewritePairs, make_pair_examples
from sst_jax.methods.fill.target_encoding import TargetEncoding
from sst_jax.methods.rewriting import bind_options
from sst_jax.nn.classifier import Params
from sst_jax.nn.generator import Generator
from sst_jax.nn.scorers import Scorer
from sst_jax.store.record import Stage
from sst_jax.store.run import Run
from sst_jax.store.weights import load_weights
from sst_jax.training.dev import Rewrite, compute_dev_score, sample_dev_set
from sst_jax.training.loop import DevResult, fit, scale_schedule
from sst_jax.training.prepare import TokenizedCorpus
from sst_jax.training.seq2seq import make_seq2seq_task
from sst_jax.training.specs import make_training_spec

ScoreFn = Callable[[Params], DevResult]


def make_fluency_score_fn(
    config: Config, data: TokenizedCorpus, module: FluencyModule, rates: Floats
) -> ScoreFn:
    sentences, styles, _ = sample_dev_set(data, 4 * config.dev_sentences)

    def score(params: Params) -> DevResult:
        token_nll = Fluency(module, params, rates).compute_token_nll(sentences, styles[:, None])
        mean = float(token_nll.sum() / (sentences.lengths + 1).sum())
        return DevResult({"score": -mean, "perplexity": float(np.exp(mean))})

    return score


@dataclasses.dataclass(frozen=True)
class EditorTrainer:
    run: Run
    config: Config
    data: TokenizedCorpus
    dev_scorer: Scorer
    deletion_order: Ragged
    """For each token of the training sentences, the round in which it was deleted."""
    module: Generator
    notation: TargetEncoding

    def make_gap_examples(self, count: int, seed: int) -> Seq2SeqExamples:
        return make_infilling_examples(self.data, self.deletion_order, self.notation, count, seed)

    def score_rewrites(self, rewrite: Rewrite) -> DevResult:
        return compute_dev_score(rewrite, self.data, self.dev_scorer, self.config.dev_sentences)

    def make_score_fn(
        self, rewriter: Callable[[Params], FillRewriter], options: TransferConfig
    ) -> ScoreFn:
        options = replace(options, beams=options.beams or 1)
        return lambda params: self.score_rewrites(bind_options(rewriter(params), options))

    def train_editor(
        self,
        directory: Path,
        params: Params,
        examples: Seq2SeqExamples,
        schedule: Schedule,
        score: ScoreFn,
    ) -> None:
        task = make_seq2seq_task(
            self.config, self.module, compute_editor_loss, lambda: params, examples, schedule
        )
        # Keep the last weights, since the dev score does not measure fluency.
        fit(task, score, self.run.directory, directory, keep_best=False)

    def run_round(
        self,
        section: str,
        previous: Stage,
        pairs: Callable[[], RewritePairs],
        pair_stages: list[str],
        score: ScoreFn,
    ) -> Stage:
        """Train the `previous` editor on `pairs`, from `pair_stages`, in the round `section`."""
        settings: Round = getattr(self.config, section)
        name = "editor" if section == "second" else f"{section}-editor"

        def build(directory: Path) -> None:
            examples = make_pair_examples(pairs(), self.notation, settings)
            # Mix in infilling examples, so that the editor still supports `maskings`.
            examples = Seq2SeqExamples.concatenate(
                [
                    examples,
                    self.make_gap_examples(1 + len(examples.styles) // 6, self.config.seed + 1),
                ]
            )
            schedule = scale_schedule(settings.train, examples.sources.lengths, name)
            self.train_editor(
                directory, load_weights(previous.directory), examples, schedule, score
            )

        extension = self.run.get_extension_settings() if name == "editor" else {}
        spec = make_training_spec(self.config, [section], [previous.name, *pair_stages], extension)
        return self.run.run_stage(name, spec, build)
