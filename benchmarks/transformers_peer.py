"""Plain `generate` as a process, since transformers needs an older tokenizers than sst-jax.

Each line of input is a JSON request, and is answered by a line with each row's new token ids.
"""

import itertools
import json
import sys

import torch
import transformers
from race import find_fastest_setting

_BATCH_SIZE = 16


def generate(
    network: torch.nn.Module, prompts: list[list[int]], limits: list[int], stop_ids: list[int]
) -> list[list[int]]:
    outputs = {}
    order = sorted(range(len(prompts)), key=limits.__getitem__)
    for indices in itertools.batched(order, _BATCH_SIZE, strict=False):
        rows = [torch.tensor(prompts[index]) for index in indices]
        ids = torch.nn.utils.rnn.pad_sequence(rows, True, -1, padding_side="left")
        generated = network.generate(
            ids.clip(0),
            attention_mask=ids >= 0,
            do_sample=False,
            max_new_tokens=limits[indices[-1]],
            eos_token_id=stop_ids,
        )
        outputs.update(zip(indices, generated[:, ids.shape[1] :].tolist(), strict=True))
    return [outputs[index] for index in range(len(prompts))]


def main(directory: str) -> None:
    load = transformers.AutoModelForCausalLM.from_pretrained
    network = find_fastest_setting(
        [load(directory, dtype=dtype) for dtype in (torch.float32, torch.bfloat16)],
        torch.no_grad()(lambda network: network(torch.arange(256)[None])),
    )
    print(f"transformers {transformers.__version__} uses {network.dtype}", file=sys.stderr)
    for line in sys.stdin:
        print(json.dumps(generate(network, **json.loads(line))), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
