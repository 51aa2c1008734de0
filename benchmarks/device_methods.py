"""Train each method briefly on the default device, and compare its rewrites with the CPU's."""

import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from workers import Worker

import sst_jax
from sst_jax.config import flatten
from sst_jax.configure import load_config
from sst_jax.data.sources import load_corpus

_BUDGETS = {"steps": 300, "sentences": 1000, "dev_sentences": 32, "length_buckets": 1}
_MIN_AGREEMENT = 0.95


class MethodProbe:
    def train_briefly(self, preset: str, run_directory: Path, bart: str | None) -> None:
        from sst_jax.terminal import stderr

        stderr.quiet, settings = True, flatten(load_config(preset))
        overrides: dict[str, object] = {
            name: min(value, budget)
            for name, value in settings.items()
            if (budget := _BUDGETS.get(name.rpartition(".")[2]))
        }
        overrides |= {name: bart for name in ("bart", "bart.name") if bart and name in settings}
        if preset == "llm":  # A tiny random model writes no usable pairs, so they are given.
            sys.path.append(str(Path(__file__).parent.parent / "tests"))
            from fake_llama import write_llama, write_pairs

            (base := run_directory.with_name("llama")).mkdir()
            overrides |= write_pairs(run_directory.with_name("pairs.tsv"))
            # In bfloat16, the many near ties of such a model would be rounded either way.
            overrides |= {"pretrained": write_llama(base), "precision": "float32"}
            sst_jax.train(preset, run_directory, overrides | {"adapter.learning_rate": 0.03})
            return
        styles = "negative", "positive"
        sst_jax.train(preset, run_directory, overrides, data="synthetic", style_names=styles)

    def rewrite_texts(self, run_directory: Path | None, texts: list[str]) -> dict[str, list]:
        """For each text, its rewrite, and the order in which deletion removes its tokens."""
        from sst_jax.batching import run_deletion

        model = sst_jax.load(run_directory)
        tokens, labels = (
            model.rewriter.processor.encode_lines(texts),
            np.zeros(len(texts), np.int32),
        )
        scorer, starts_word = model.rewriter.token_rewriter.scorer, model.tokenizer.starts_word
        rounds, _ = run_deletion(scorer, tokens, labels, starts_word, 0.7, 0.5)
        rewrites = model.transfer(texts, to="positive", source="negative")
        return {"deletions": rounds.tolist(), "rewrites": rewrites}


def check_method(preset: str, bart: str | None) -> bool:
    """The preset "bundled" stands for the bundled model, which is not trained."""
    texts = list(load_corpus("synthetic").test.texts[:200])
    with tempfile.TemporaryDirectory() as directory, Worker(MethodProbe) as device:
        run_directory, title = None, preset
        if preset != "bundled":
            run_directory, started = Path(directory) / "run", time.perf_counter()
            device.call("train_briefly", preset, run_directory, bart)
            title += f", trained in {time.perf_counter() - started:.0f} s"
        pending = device.submit("rewrite_texts", run_directory, texts)
        with Worker(MethodProbe, JAX_PLATFORMS="cpu") as cpu:
            expected = cpu.call("rewrite_texts", run_directory, texts)
        actual = pending.result()
    matches = {
        name: sum(left == right for left, right in zip(actual[name], rows, strict=True))
        for name, rows in expected.items()
    }
    passed = min(matches.values()) >= _MIN_AGREEMENT * len(texts)
    figures = " and ".join(f"{count} {name}" for name, count in matches.items())
    verdict = "ok" if passed else "FAILED"
    print(f"{title}: of {len(texts)}, {figures} equal the CPU's: {verdict}", flush=True)
    return passed
