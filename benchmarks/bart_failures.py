"""What makes FGIM on BART repeat itself: tamper with the states of a trained run, and decode.

python benchmarks/bart_failures.py runs/amazon-fgim-bart-addition
"""

import collections
import itertools
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import sst_jax
from sst_jax.data.tokens import Ragged, get_output_token_mask
from sst_jax.nn.autoencoder import normalize_vectors
from sst_jax.nn.decoding import beam_search
from sst_jax.nn.generator import EXTRA_TOKENS
from sst_jax.nn.packing import PADDED
from sst_jax.training.dev import compute_self_bleu
from sst_jax.training.prepare import load_examples

SENTENCES = 48


def main(run: Path) -> None:
    model = sst_jax.load(run)
    tokenizer, autoencoder = model.tokenizer, model.rewriter.token_rewriter.autoencoder
    module, dev = autoencoder.shape.build_module(), load_examples(run / "stages/tokens", "dev")
    sentences, styles = dev.take(np.random.default_rng(0).permutation(len(dev.labels))[:SENTENCES])
    tokens, limits = sentences.to_padded(), jnp.array(sentences.lengths + EXTRA_TOKENS)
    bart, length = module.bind({"params": autoencoder.params}), int(limits.max())
    states, mask, _ = bart.run_encoder(tokens, None, None)
    latent, size = (
        bart.encode_latent(tokens),
        float(jnp.linalg.norm(states, axis=-1)[mask > 0].mean()),
    )
    edit = model.rewriter.token_rewriter.make_edit(model.config.transfer)
    edited = normalize_vectors(edit(latent, 1 - styles, jnp.array([3.0]))[:, 0])
    original_offset, edited_offset = (
        bart.expand(z * module.latent_size**0.5)[:, None] for z in (latent, edited)
    )

    def combine_states(offset: jax.Array) -> jax.Array:
        if module.combine == "addition":
            return states + offset
        return states * 2 * jax.nn.sigmoid(bart.gate(states + offset))

    @jax.jit
    def decode(params: dict, encoder_states: jax.Array) -> jax.Array:
        bound = module.bind({"params": params})
        memory = bound.decoder.project_memory(encoder_states, mask, PADDED)
        step_fn, start = bound.make_step_fn(), bound.prefill_cache(memory, latent, length)
        beams = beam_search(
            step_fn, *start, length, max_lengths=limits, allowed=get_output_token_mask(tokenizer)
        )
        return beams.tokens[:, 0]

    width = states.shape[-1]
    random_matrices = np.random.default_rng(0).uniform(-1, 1, (2, width, width)) * width**-0.5
    random_offset = (bart.pool_states(tokens) @ random_matrices[0])[:, None]
    mean = (states * mask[..., None]).sum(axis=1, keepdims=True) / mask.sum(axis=1)[:, None, None]
    cases = {
        "no edit": combine_states(original_offset),
        "our strongest edit, with no word hidden": combine_states(edited_offset),
        **{
            f"a step of {n}": combine_states(
                original_offset + n * normalize_vectors(edited_offset - original_offset)
            )
            for n in (2, 4, 8, 16, 32)
        },
        "the mean state in place of each": jnp.broadcast_to(mean, states.shape) + original_offset,
        "a fresh random W in equation 5": states + random_offset,
        "a fresh random gate": states
        * jax.nn.sigmoid((states + random_offset) @ random_matrices[1]),
    }
    step = jnp.linalg.norm(edited_offset - original_offset, axis=-1).mean()
    print(f"length of a state {size:.1f}, of our edit {step:.1f}")
    print(f"equation 4: mean {bart.centre.mean():.3f}, spread {bart.spread.mean():.3f}")
    print("case\tself-BLEU\t% that double a word\t% that are half one word")
    before = tokenizer.decode(sentences.tolist())
    for name, encoder_states in cases.items():
        after = tokenizer.decode(
            Ragged.from_padded(np.asarray(decode(autoencoder.params, encoder_states))).tolist()
        )
        words = [text.split() or [""] for text in after]
        bleu = compute_self_bleu(before, after)
        doubled = np.mean([any(a == b for a, b in itertools.pairwise(w)) for w in words])
        one_word = np.mean([2 * max(collections.Counter(w).values()) >= len(w) for w in words])
        print(f"{name}\t{bleu:.0f}\t{doubled:.0%}\t{one_word:.0%}\t{after[0]}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
