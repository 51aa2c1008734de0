"""Time a run of fill, text to text, in turn with CTranslate2 in int8 at its editor's size.

python benchmarks/one_pass.py LINES_FILE STYLE [RUN]
"""

import collections
import itertools
import os
import sys
import tempfile
from functools import partial
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"  # where the peer runs

import ct2_peer
import ctranslate2
import jax
from race import OURS, find_fastest_setting, race

import sst_jax
from sst_jax.nn.generator import Generator
from sst_jax.training.pairs import init_generator_params

LINES, TRIAL_LINES, TURNS = 5_000, 512, 3


def main(file: str, to: str, run: str | None = None) -> None:
    model, lines = sst_jax.load(run), Path(file).read_text(encoding="utf-8").splitlines()[:LINES]
    tokenizer, size = model.tokenizer, model.generator.config
    source = next(style for style in model.styles if style != to)

    def decode(translator: ctranslate2.Translator, batch: int, texts: list[str]) -> None:
        """Its weights are random, so each output is held to the length of its source."""
        by_length = collections.defaultdict(list)
        for ids in tokenizer.encode(texts):
            by_length[len(ids)].append(list(map(str, ids)))
        for length, sources in by_length.items():
            results = translator.translate_batch(
                sources,
                target_prefix=[[str(tokenizer.vocab_size)]] * len(sources),
                max_batch_size=batch,
                beam_size=1,
                min_decoding_length=length + 2,  # with the style, and a step for the end
                max_decoding_length=length + 2,
            )
            ids = [[int(t) % tokenizer.vocab_size for t in r.hypotheses[0]] for r in results]
            tokenizer.decode(ids)

    with tempfile.TemporaryDirectory() as directory:
        generator = Generator(size, tokenizer.vocab_size, 1024, style_count=2)
        ct2_peer.convert(size, jax.device_get(init_generator_params(generator, 0)), Path(directory))
        cores = os.cpu_count() or 1
        translators = [
            ctranslate2.Translator(
                directory, compute_type="int8", inter_threads=n, intra_threads=cores // n
            )
            for n in {1, cores}
        ]
    settings = itertools.product(translators, (32, 128))
    best = find_fastest_setting(settings, lambda setting: decode(*setting, lines[:TRIAL_LINES]))
    for title, options in (
        ("--beams 0", {"beams": 0}),
        ("--beams 1", {"beams": 1}),
        ("default", {}),
    ):
        ours = partial(model.transfer, lines, to, source, **options)
        ours()
        runners = {OURS: ours, "CTranslate2": partial(decode, *best, lines)}
        race(f"{title}, {len(lines):,} lines", len(lines), runners, TURNS)


if __name__ == "__main__":
    main(*sys.argv[1:])
