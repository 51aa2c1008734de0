"""The compiled programs that each method rewrites with, on random weights.

Random weights do not produce an end token, so the length limits stop the decoder loops.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from sst_jax.batching import get_deletion_row_count
from sst_jax.bench.inputs import BenchmarkInputs
from sst_jax.data.tokens import END, Ragged
from sst_jax.methods.emb2emb.rewriter import Offset, build_offset_net
from sst_jax.methods.fgim.rewriter import make_descent_factory
from sst_jax.methods.fgim_bart.tasks import make_random_bart_setup
from sst_jax.methods.fill.editor import build_editor, search_edits
from sst_jax.methods.fill.fluency import build_language_model
from sst_jax.methods.fill.lexicon import MIN_LEXICON_SIZE
from sst_jax.methods.fill.scripts import MAX_SCRIPT_LENGTH
from sst_jax.methods.fill.tasks import TYPICAL_SCRIPT_LENGTH
from sst_jax.methods.fill_bart.rewriter import build_modules
from sst_jax.methods.latent.rewriter import decode, encode_and_edit
from sst_jax.methods.latent.tasks import AutoencoderSetup, make_autoencoder_setup
from sst_jax.methods.llm.generation import (
    advance_batch,
    encode_prompt,
    set_inference_dtype,
    start_batch,
)
from sst_jax.methods.llm.rewrites import EXAMPLE_COUNT
from sst_jax.methods.llm.tasks import make_placeholder_weights
from sst_jax.methods.llm.template import Template
from sst_jax.methods.sst.ranking import Ranker
from sst_jax.methods.sst.rewriter import build_generator, encode, generate
from sst_jax.nn.deletion import delete, word_numbers
from sst_jax.nn.scorers import make_scorer
from sst_jax.pretrained.bart import read_bart_config
from sst_jax.pretrained.llama import load_llama
from sst_jax.pretrained.lora import apply_adapter, init_adapter
from sst_jax.training.classifier import make_classifier_module
from sst_jax.training.pairs import KEPT_FRACTION, simulate_deletion
from sst_jax.training.prepare import TrainingSet

_LLM_STEPS_PER_TOKEN = 2 / 3
"""An assumed mean, given that a rewrite mostly follows its draft."""


class Program(NamedTuple):
    function: Callable[..., Any]
    arguments: tuple[Any, ...]
    iteration_count: float | None
    """The mean trip count of a sentence in the main loop; None if it is unknown."""


def _delete_typical_share(scorer: Any, tokens: Any, words: Any, style: Any) -> Any:
    return delete(scorer, tokens, words, style, 0.0, KEPT_FRACTION, get_deletion_row_count()).kept


def _make_deletion_arguments(inputs: BenchmarkInputs, sentences: Ragged) -> tuple[Any, ...]:
    classifier = make_classifier_module(inputs.config, inputs.data)
    scorer = make_scorer(classifier, inputs.tasks["classifier"].init_fn())
    tokens = inputs.pad_tokens(sentences)
    words = word_numbers(tokens, np.ones(inputs.data.vocab_size, bool))
    return scorer, tokens, words, inputs.styles


def _make_deletion_program(inputs: BenchmarkInputs) -> Program:
    return Program(_delete_typical_share, _make_deletion_arguments(inputs, inputs.tokens), None)


def _make_sst_program(inputs: BenchmarkInputs, deletes: bool, beams: int | None) -> Program:
    """`beams` is None for the config's value."""
    config, length, sentences = inputs.config, inputs.case.length, inputs.tokens
    module = build_generator(config, inputs.data.vocab_size, inputs.style_count)
    beam_count = config.transfer.beams if beams is None else beams

    def run(scorer: Any, tokens: Any, words: Any, style: Any, params: Any, limits: Any) -> Any:
        content = _delete_typical_share(scorer, tokens, words, style) if deletes else tokens
        memory, ranker = encode(module, params, content, length), Ranker(scorer, 1.0)
        target = jax.nn.one_hot((style + 1) % inputs.style_count, inputs.style_count)
        return generate(
            module,
            params,
            ranker,
            memory,
            tokens,
            target,
            inputs.allowed,
            limits,
            length,
            beam_count,
        )[0]

    kept = sentences if deletes else sentences.where(~simulate_deletion(sentences))
    params = inputs.tasks["reconstruction"].init_fn()
    arguments = *_make_deletion_arguments(inputs, kept), params, sentences.lengths
    return Program(run, arguments, sentences.lengths.mean() - 1)


def _make_search_program(
    inputs: BenchmarkInputs, module: Any, limits: Any, **options: Any
) -> Program:
    params, tokens = inputs.tasks["editor"].init_fn(), inputs.pad_tokens(inputs.tokens)
    arguments = params, tokens, inputs.styles, limits, inputs.allowed
    return Program(
        partial(search_edits, module, logit_bias=None, **options), arguments, limits.mean() - 1
    )


def _make_fill_program(inputs: BenchmarkInputs, beams: int | None = None) -> Program:
    config, vocab_size = inputs.config, inputs.data.vocab_size
    return _make_search_program(
        inputs,
        build_editor(config, vocab_size, inputs.style_count),
        np.full(inputs.case.batch, TYPICAL_SCRIPT_LENGTH + 1),
        end_penalty=0.0,
        beams=beams or config.transfer.beams or 1,
        max_length=MAX_SCRIPT_LENGTH,
        lexicon=np.arange(min(MIN_LEXICON_SIZE, vocab_size)),
    )


def _build_bart_generator(inputs: BenchmarkInputs) -> Any:
    sizes = inputs.data.vocab_size, inputs.style_count
    return build_modules(inputs.config, read_bart_config(inputs.config.bart), *sizes)[0]


def _make_fill_bart_program(inputs: BenchmarkInputs) -> Program:
    return _make_search_program(
        inputs,
        _build_bart_generator(inputs),
        inputs.tokens.lengths + 1,
        end_penalty=1e4,
        beams=inputs.config.transfer.beams,
        max_length=inputs.case.length + 1,
    )


def _make_score_program(inputs: BenchmarkInputs, module: Any, task_name: str) -> Program:
    def run(params: Any, tokens: Any, styles: Any) -> Any:
        return module.bind({"params": params}).compute_token_nll(tokens, styles)

    styles = np.stack([inputs.targets, inputs.styles], axis=1)
    arguments = inputs.tasks[task_name].init_fn(), inputs.pad_tokens(inputs.tokens), styles
    return Program(run, arguments, 0)


def _make_fill_score_program(inputs: BenchmarkInputs) -> Program:
    module = build_language_model(inputs.config, inputs.data.vocab_size, inputs.style_count)
    return _make_score_program(inputs, module, "fluency")


def _make_fill_bart_score_program(inputs: BenchmarkInputs) -> Program:
    return _make_score_program(inputs, _build_bart_generator(inputs), "editor")


SetupFn = Callable[[Any, TrainingSet], AutoencoderSetup]


def _make_edit_program(inputs: BenchmarkInputs, setup_fn: SetupFn) -> Program:
    config, tasks, setup = inputs.config, inputs.tasks, setup_fn(inputs.config, inputs.data)
    edit: Any
    if "mapping" in tasks:
        edit, step_count = (
            Offset(
                build_offset_net(config, setup.shape.size, inputs.style_count),
                tasks["mapping"].init_fn(),
            ),
            0,
        )
    else:
        edit = make_descent_factory(
            config, inputs.style_count, tasks["latent-classifier"].init_fn()
        )(config.transfer)
        step_count = config.transfer.steps
    strengths = np.array(config.transfer.strengths, np.float32)
    tokens = inputs.pad_tokens(inputs.tokens)
    arguments = setup.params_fn(), edit, tokens, inputs.targets, strengths
    return Program(partial(encode_and_edit, setup.shape.build_module()), arguments, step_count)


def _make_latent_decoding_program(inputs: BenchmarkInputs, setup_fn: SetupFn) -> Program:
    setup, lengths = setup_fn(inputs.config, inputs.data), inputs.tokens.lengths
    params, size = setup.params_fn(), setup.shape.size
    # A logit of 0 is never the largest.
    params["tokens"] = jnp.asarray(params["tokens"]).at[END].set(0)
    latent = np.random.default_rng(0).normal(0, size**-0.5, (len(lengths), size)).astype(np.float32)
    sources = inputs.pad_tokens(setup.sources or inputs.tokens.make_empty_rows())
    arguments = params, latent, sources, inputs.allowed, lengths
    return Program(
        partial(decode, setup.shape.build_module(), beams=1), arguments, lengths.mean() - 1
    )


def _make_llm_program(inputs: BenchmarkInputs, has_adapter: bool) -> Program:
    """The sentences of one batch are served from a queue, after a shared prompt."""
    config, lengths = inputs.config, inputs.tokens.lengths
    name = config.pretrained if has_adapter else config.rewrites.pretrained or config.pretrained
    model = load_llama(name, has_weights=False)
    model = model._replace(params=make_placeholder_weights(model.module))
    model = set_inference_dtype(model, config.precision)
    if has_adapter:
        model = apply_adapter(model, init_adapter(model.module, config.rank, config.seed))
    suffix = Template.from_styles(model.tokenizer, inputs.data.styles).suffixes[0]
    sentences = Ragged.from_rows([[*[1] * length, *suffix] for length in lengths])
    example_count = 0 if has_adapter else EXAMPLE_COUNT
    prompt = encode_prompt(model, [1] * (1 + 2 * example_count * int(sentences.lengths.mean())))
    # No draft is accepted here, so there are only as many new tokens as a rewrite takes steps.
    limits = sentences.lengths + np.ceil(_LLM_STEPS_PER_TOKEN * (lengths + 1)).astype(np.int32)
    cache, queue, size = start_batch(
        model, prompt, sentences, limits, np.zeros(len(limits), np.float32)
    )
    queue = queue._replace(
        is_stop_token=jnp.zeros(model.module.vocab_size, bool), steps_left=limits.sum()
    )
    step_count = (limits - sentences.lengths + sentences.lengths // size).sum() / len(
        queue.assigned
    )
    run = partial(advance_batch, model.module, tokens_per_step=size)
    return Program(run, (model.variables, prompt, cache, queue), step_count)


ProgramFn = Callable[[BenchmarkInputs], Program]


def _list_latent_programs(setup_fn: SetupFn) -> dict[str, ProgramFn]:
    return {
        "edit": partial(_make_edit_program, setup_fn=setup_fn),
        "greedy": partial(_make_latent_decoding_program, setup_fn=setup_fn),
    }


PROGRAMS: dict[str, dict[str, ProgramFn]] = {
    "sst": {
        "deletion": _make_deletion_program,
        "greedy": partial(_make_sst_program, deletes=False, beams=1),
        "rewrite": partial(_make_sst_program, deletes=True, beams=None),
    },
    "fill": {
        "deletion": _make_deletion_program,
        "greedy": partial(_make_fill_program, beams=1),
        "propose": _make_fill_program,
        "score": _make_fill_score_program,
    },
    "fill-bart": {
        "deletion": _make_deletion_program,
        "propose": _make_fill_bart_program,
        "score": _make_fill_bart_score_program,
    },
    "fgim": _list_latent_programs(make_autoencoder_setup),
    "fgim-bart": {"deletion": _make_deletion_program}
    | _list_latent_programs(make_random_bart_setup),
    "emb2emb": _list_latent_programs(make_autoencoder_setup),
    "llm": {
        "few-shot": partial(_make_llm_program, has_adapter=False),
        "rewrite": partial(_make_llm_program, has_adapter=True),
    },
}
"""By method and task name. A method need not have an entry."""
