"""A SmolLM2 checkpoint as a GGUF file, and llama.cpp's server on it."""

import json
import os
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import ml_dtypes  # noqa: F401 (NumPy then reads bfloat16.)
from safetensors.numpy import load_file

_ROW_LENGTH = 128


def convert(directory: Path, path: Path) -> None:
    """Write the matrices in bfloat16, as the checkpoint has them."""
    config = json.loads((directory / "config.json").read_bytes())
    vocabulary = json.loads((directory / "tokenizer.json").read_bytes())["model"]["vocab"]
    writer, layer_count = gguf.GGUFWriter(path, "llama"), config["num_hidden_layers"]
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer.add_block_count(layer_count)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(sorted(vocabulary, key=vocabulary.get))
    gguf.SpecialVocab(directory, load_merges=True).add_to_gguf(writer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layer_count)
    for name, tensor in load_file(directory / "model.safetensors").items():
        array = tensor.astype("float32")
        if head_count := heads.get(name.split(".")[-2]):  # llama.cpp rotates adjacent features.
            array = array.reshape(head_count, 2, -1, array.shape[1]).swapaxes(1, 2)
        dtype = gguf.GGMLQuantizationType["BF16" if array.ndim > 1 else "F32"]
        data = gguf.quantize(array.reshape(tensor.shape), dtype)
        writer.add_tensor(names.get_name(name, [".weight"]), data, raw_dtype=dtype)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def quantize(source: Path, path: Path, precision: str) -> None:
    subprocess.run(["llama-quantize", source, path, precision], check=True, capture_output=True)


@contextmanager
def start_server(path: Path, slot_count: int, prompt_length: int) -> Iterator[str]:
    """Yield the URL of a server on loopback, in which each slot caches the prompt."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    options = {
        "--model": path,
        "--host": "127.0.0.1",
        "--port": port,
        "--parallel": slot_count,
        "--ctx-size": slot_count * (prompt_length + _ROW_LENGTH),
        "--threads": os.process_cpu_count(),
        "--cache-ram": 0,  # Or it would copy each slot to a second cache between requests.
    }
    command = ["llama-server", *(str(x) for option in options.items() for x in option)]
    url = f"http://127.0.0.1:{port}"
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(OSError), urllib.request.urlopen(f"{url}/health"):
                    break
                time.sleep(0.2)
            yield url
        finally:
            server.terminate()


def complete_lines(
    url: str, slot_count: int, prompts: Sequence[list[int]], limits: Sequence[int]
) -> list[str]:
    def request_line(prompt: list[int], limit: int) -> str:
        body = {"prompt": prompt, "n_predict": limit, "stop": ["\n"], "cache_prompt": True}
        body |= {"samplers": ["top_k"], "top_k": 1}
        with urllib.request.urlopen(f"{url}/completion", json.dumps(body).encode()) as response:
            return json.load(response)["content"]

    with ThreadPoolExecutor(slot_count) as executor:
        return list(executor.map(request_line, prompts, limits))
