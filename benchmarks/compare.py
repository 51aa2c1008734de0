"""Time sst-jax in turn with PyTorch and CTranslate2, on a finished two-style run's own data."""

import dataclasses
import itertools
import os
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Literal, get_args

from sst_jax import runtime

os.environ["JAX_PLATFORMS"] = "cpu"  # where the peers run
runtime.keep_freed_memory()  # before any thread starts; it applies to the peers too

import ct2_peer
import ctranslate2
import jax
import numpy as np
import torch
import torch_peer
import torch_training
import tyro
from command_line import time_commands
from race import OURS, find_fastest_setting, race

import sst_jax
from sst_jax.configure import load_config, override
from sst_jax.data.batches import iter_sorted_batches
from sst_jax.methods.sst.rewriter import build_generator
from sst_jax.methods.sst.tasks import make_generator_task
from sst_jax.methods.style_loss.config import StyleLossConfig
from sst_jax.nn.deletion import word_numbers
from sst_jax.nn.generator import EXTRA_TOKENS
from sst_jax.store.record import require_stage
from sst_jax.store.weights import load_weights
from sst_jax.training import parallel
from sst_jax.training.pairs import init_generator_params
from sst_jax.training.prepare import TrainingSet, load_examples
from sst_jax.training.runner import StepRunner
from sst_jax.training.state import init_train_state

Part = Literal["deletion", "decoding", "small", "paper", "command-line"]
Loss = Literal["reconstruction", "teacher-forced", "free-running"]


class Comparison:
    def __init__(self, run: Path, turns: int, torch_compile: bool) -> None:
        self.model, self.turns = sst_jax.load(run), turns
        self.config, self.rewriter = self.model.config, self.model.rewriter.token_rewriter
        train = load_examples(require_stage(run, "tokens").directory, "train")
        self.data = TrainingSet(self.model.styles, self.rewriter.module.vocab_size, train)
        deletion = self.config.deletion
        options = override(self.config.transfer, {"alpha": deletion.alpha, "beta": deletion.beta})
        self.rounds = self.rewriter.delete(*train, options)[0]
        self.kept = train.tokens.where(self.rounds.values == 0)
        self.classifier = load_weights(require_stage(run, "classifier").directory)
        self.cnn = torch_peer.Cnn(self.config.classifier, self.classifier)
        self.wraps = {"eager": lambda function: function}
        if torch_compile:
            self.wraps["torch.compile"] = lambda function: torch.compile(function, dynamic=True)

    def sample_rows(self, count: int) -> np.ndarray:
        return np.random.default_rng(0).permutation(len(self.data.train.labels))[:count]

    def race_deletion(self, count: int = 10_000) -> None:
        sentences, labels = self.data.train.take(self.sample_rows(count))
        options = override(self.config.transfer, {"alpha": 0.7, "beta": 0.5})
        starts_word = self.rewriter.tokenizer.starts_word

        def run_peer(classify: Callable[[torch.Tensor], torch.Tensor], batch: int) -> np.ndarray:
            keep = sentences.zeros_like(np.bool_)
            for rows, _ in iter_sorted_batches(sentences.lengths, batch):
                tokens = sentences.pad(rows, sentences.lengths[rows].max())
                arrays = word_numbers(tokens, starts_word), tokens, labels[rows]
                tensors = (torch.from_numpy(array).long() for array in arrays)
                keep.write(rows, torch_peer.delete(classify, *tensors, 0.7, 0.5).numpy())
            return keep.values

        runners = {OURS: lambda: self.rewriter.delete(sentences, labels, options)[0].values == 0}

        def classify(tokens: torch.Tensor) -> torch.Tensor:
            return self.cnn(self.cnn.table[tokens])

        batch = find_fastest_setting((64, 256, 1024), lambda size: run_peer(classify, size))
        for name, wrap in self.wraps.items():
            runners[name] = partial(run_peer, wrap(classify), batch)
        ours, *others = (run() for run in runners.values())
        same = min(np.mean(ours == other) for other in others)
        race(f"deletion ({same:.2%} of tokens agree)", len(labels), runners, self.turns)

    def race_decoding(self, count: int = 100_000) -> None:
        rows, module = self.sample_rows(count), self.rewriter.module
        kept, target = self.kept.take(rows), 1 - self.data.train.labels[rows]
        sentences, rounds = self.data.train.tokens.take(rows), self.rounds.take(rows)
        limits = sentences.lengths + EXTRA_TOKENS
        mixes, greedy = (
            np.eye(2, dtype=np.float32)[target],
            override(self.config.transfer, {"beams": 1}),
        )
        sources = [list(map(str, ids)) for ids in kept.tolist()]
        styles, cores = (module.vocab_size + target).tolist(), os.cpu_count() or 1
        with tempfile.TemporaryDirectory() as directory:
            ct2_peer.convert(module.config, jax.device_get(self.rewriter.params), Path(directory))
            translators = [
                ctranslate2.Translator(directory, inter_threads=n, intra_threads=cores // n)
                for n in {1, cores}
            ]

        def run_peer(
            translator: ctranslate2.Translator, batch: int, n: int = count
        ) -> list[list[str]]:
            return ct2_peer.decode(translator, sources[:n], styles[:n], batch, int(limits.max()))

        best = find_fastest_setting(
            itertools.product(translators, (32, 128, 512)), lambda s: run_peer(*s, 4096)
        )
        runners = {
            OURS: lambda: self.rewriter.generate(sentences, rounds, mixes, greedy),
            "CTranslate2": lambda: run_peer(*best),
        }
        pairs = zip(runners[OURS]().tolist(), run_peer(*best, 2048), strict=False)
        same = np.mean([list(map(str, ours)) == theirs[-len(ours) :] for ours, theirs in pairs])
        race(f"greedy decoding ({same:.1%} of sentences agree)", len(rows), runners, self.turns)

    def race_training(self, size: str, loss: Loss, share: float) -> None:
        """One batch from each length bucket a turn."""
        shape = self.config.model if size == "small" else load_config("yelp-paper").model
        config = override(
            self.config, {"model": override(shape, {"dropout": 0.0}), "generator.batch_size": 128}
        )
        changes = {"weight": 0.0} if loss == "reconstruction" else {"rollout": loss, "weight": 0.1}
        # The peer has only the classifier's term, with the default relaxation.
        style_loss = override(StyleLossConfig(), changes | {"share": share})
        module = build_generator(config, self.data.vocab_size, 2)
        params = jax.device_get(init_generator_params(module, 0))
        weight_fns = (lambda: params), (lambda: self.classifier)
        task = make_generator_task(
            config, self.data, self.kept, *weight_fns, config.generator, style_loss, 0
        )
        steps = [task.dataset[steps[0]] for steps in task.bucket_steps.values()]
        steps *= 2 if size == "small" else 1
        batches = [task.collate_fn(parallel.make_batch_indices(*step)) for step in steps]
        task = dataclasses.replace(task, dataset=steps * task.schedule.steps)
        runner = StepRunner(task, init_train_state(task), task.frozen_fn())

        def run_steps() -> None:
            runner.run_steps(runner.step + len(steps))
            runner.flush_metrics()

        runners: dict[str, Callable[[], object]] = {OURS: run_steps}
        for name, wrap in self.wraps.items():
            model = torch_peer.Generator(config.model, params)
            trainer = torch_training.Trainer(model, self.cnn, style_loss, wrap)
            runners[name] = lambda t=trainer: [
                t.step(torch_training.convert_batch(b.source, b.target, b.style)) for b in batches
            ]
        for run in runners.values():
            run()
        race(f"training, {size}, {loss}", 128 * len(batches), runners, self.turns)


def main(
    run: tyro.conf.Positional[Path],
    parts: tuple[Part, ...] = get_args(Part),
    losses: tuple[Loss, ...] = get_args(Loss),
    share: float = 0.25,
    turns: int = 3,
    torch_compile: bool = True,
) -> None:
    """Time sst-jax in turn with its peers, and print the ratios.

    Args:
        run: A finished run with two styles.
        parts: What to compare. small and paper are training, at the run's size and the paper's.
        losses: The kinds of training step.
        share: The share of each batch that gets the style loss.
        turns: Timings of each library.
        torch_compile: Try torch.compile beside eager PyTorch; it takes minutes to compile.
    """
    torch._dynamo.config.recompile_limit = 64
    comparison = Comparison(run, turns, torch_compile)
    versions = (f"{m.__name__} {m.__version__}" for m in (jax, torch, ctranslate2))
    print(f"{', '.join(versions)}; {os.cpu_count()} cores", flush=True)
    for part in parts:
        if part == "command-line":
            sentences = comparison.data.train.tokens.take(comparison.sample_rows(200_000))
            time_commands(
                run,
                comparison.model.styles,
                comparison.rewriter.tokenizer.decode(sentences.tolist()),
            )
        elif part in ("small", "paper"):
            for loss in losses:
                comparison.race_training(part, loss, share)
        else:
            getattr(comparison, f"race_{part}")()


if __name__ == "__main__":
    tyro.cli(main)
