"""Time one greedy proposal for each sentence, in turn with transformers and llama.cpp.

It needs the package gguf, and llama.cpp's programs on the path.
"""

import json
import os
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from subprocess import PIPE, Popen

os.environ["JAX_PLATFORMS"] = "cpu"  # where the peers run

import gguf_peer
import tyro

from sst_jax.methods.llm.examples import load_directions
from sst_jax.methods.llm.generation import get_new_token_limit, set_inference_dtype
from sst_jax.methods.llm.prompts import Prompts, encode_rewriting_prompt
from sst_jax.pretrained.llama import PretrainedLlama, load_llama
from sst_jax.runtime import configure_jax

type CompleteFn = Callable[[list[list[int]], list[int]], list[str]]
"""Takes whole prompts, and the limit of each one's new tokens."""


def start_transformers(model: PretrainedLlama, python: Path, stack: ExitStack) -> CompleteFn:
    command = [python, Path(__file__).with_name("transformers_peer.py"), model.directory]
    process = stack.enter_context(Popen(command, stdin=PIPE, stdout=PIPE, text=True))
    stop_ids = model.tokenizer.ends_line.nonzero()[0].tolist()

    def complete(prompts: list[list[int]], limits: list[int]) -> list[str]:
        request = {"prompts": prompts, "limits": limits, "stop_ids": stop_ids}
        print(json.dumps(request), file=process.stdin, flush=True)
        return model.tokenizer.decode(json.loads(process.stdout.readline()))

    return complete


def start_llama_cpp(
    model: PretrainedLlama, prompt_length: int, slot_count: int, stack: ExitStack
) -> dict[str, CompleteFn]:
    directory, peers = Path(stack.enter_context(tempfile.TemporaryDirectory())), {}
    gguf_peer.convert(model.directory, directory / "BF16")
    for precision in "BF16", "F32", "Q8_0":
        if not (path := directory / precision).exists():
            gguf_peer.quantize(directory / "BF16", path, precision)
        url = stack.enter_context(gguf_peer.start_server(path, slot_count, prompt_length))
        peers[f"llama.cpp {precision}"] = partial(gguf_peer.complete_lines, url, slot_count)
    return peers


def measure_rate(function: Callable[..., list[str]], *arguments: object) -> tuple[list[str], float]:
    """Return the rewrites, and their number a second."""
    started = time.perf_counter()
    outputs = function(*arguments)
    return outputs, len(outputs) / (time.perf_counter() - started)


def main(
    file: Path,
    /,
    transformers_python: Path | None = None,
    to: str = "positive",
    pretrained: str = "HuggingFaceTB/SmolLM2-135M-Instruct",
    sentence_count: int = 500,
    slot_count: int = 16,
    transformers_step: int = 1,
) -> None:
    """Prints the rates, and the number of each peer's rewrites that equal ours.

    Args:
        file: One sentence a line.
        transformers_python: The interpreter of an environment with torch and transformers.
        to: A built-in style.
        pretrained: A SmolLM2 model.
        sentence_count: How many of the file's lines are rewritten.
        slot_count: The parallel slots of llama.cpp.
        transformers_step: Time transformers on every nth sentence only, since it is slow.
    """
    configure_jax()
    model = set_inference_dtype(load_llama(pretrained), "auto")
    prompts = Prompts(model, load_directions(None)[to])
    prompt = encode_rewriting_prompt(model.tokenizer, prompts.direction)
    lines = file.read_text(encoding="utf-8").splitlines()[:sentence_count]
    inputs = prompts.encode_sentences(lines)
    requests = [prompt + ids for ids in inputs], [get_new_token_limit(ids) for ids in inputs]
    prompts.propose_rewrites(lines, 0.0)  # Compiles for this number of sentences.
    expected, our_rate = measure_rate(prompts.propose_rewrites, lines, 0.0)
    print(f"sst-jax, in {model.module.dtype.__name__}: {our_rate:.2f} sentences/s", flush=True)
    with ExitStack() as stack:
        peers = start_llama_cpp(model, len(prompt), slot_count, stack)
        if transformers_python:
            peers["transformers"] = start_transformers(model, transformers_python, stack)
        for name, complete in peers.items():
            step, warm_up_count = (
                (transformers_step, 1) if name == "transformers" else (1, slot_count)
            )
            complete(*(x[:warm_up_count] for x in requests))  # Fills each slot's prompt cache.
            outputs, rate = measure_rate(complete, *(x[::step] for x in requests))
            pairs = zip(expected[::step], outputs, strict=True)
            equal_count = sum(ours == theirs.strip() for ours, theirs in pairs)
            print(
                f"{name}: {rate:.2f} sentences/s, a ratio of {our_rate / rate:.2f}; "
                f"{equal_count} of {len(outputs)} rewrites equal ours",
                flush=True,
            )


if __name__ == "__main__":
    tyro.cli(main)
