"""The README.md of an export, which the Hugging Face hub shows as its model card."""

import json
import shlex

from sst_jax.config import Config, flatten
from sst_jax.methods import get_method_name
from sst_jax.model_names import is_hub_name
from sst_jax.store.record import Record
from sst_jax.terminal import format_code_span

MODEL_CARD = "README.md"
_TEMPLATE = """\
---
library_name: sst-jax
tags:
- text-style-transfer
- jax
- {method}
{base_model_metadata}# license: apache-2.0
---

# Text style transfer model

This sst-jax model rewrites text in another style.

- Method: `{method}`
- Styles: {styles}
- Target styles: {targets}
- Base model: {base_model}

## Usage

Replace `OWNER/NAME` with the name of this repository, or with its local directory.

```sh
sst-jax transfer --model OWNER/NAME{flags} {target_flag} "Your text here."
```

```python
import sst_jax

model = sst_jax.load("OWNER/NAME"{arguments})
model.transfer("Your text here.", to={target!r})
```

## Training

- Corpus: {corpus}, {pairing}
- Corpus fingerprint: {fingerprint}
- Versions: {versions}

`config.toml` has the settings.

<!-- Describe the corpus, any run that this one started from, and any later fine-tuning. -->

## Limits

- It rewrites one sentence at a time, and does worse on text that is unlike its corpus.
- A rewrite can change the meaning or miss the target style. Review it before you use it.
- The vocabulary and the weights reflect the corpus, including its biases.
{plugin_note}
## Licence

Not specified.

<!-- Name a licence that the corpus and the base model allow, here and in `license` above. -->
"""
_PLUGIN_NOTE = "- Its classifier is a plugin, which is not included. Load it with `--import`.\n"


def format_model_card(config: Config, record: Record) -> str:
    """Return the card of an export. `config` is the exported one, which has no local paths."""
    targets = config.target_styles or record.styles
    # A line break in a style's name could end the code block.
    target = targets[-1] if targets[-1].isprintable() else "STYLE"
    base_model = config.pretrained or flatten(config).get("paired.encoder", "")
    base_model_metadata = flags = arguments = ""
    if is_hub_name(base_model):
        base_model_metadata = f"base_model: {json.dumps(base_model.partition('@')[0])}\n"
    elif config.loads_pretrained and "/" not in base_model:
        flags, arguments = " --pretrained BASE_DIRECTORY", ', pretrained="BASE_DIRECTORY"'
    return _TEMPLATE.format(
        method=get_method_name(config),
        styles=", ".join(map(format_code_span, record.styles)),
        targets=", ".join(map(format_code_span, targets)),
        base_model=format_code_span(base_model) if base_model else "none",
        base_model_metadata=base_model_metadata,
        flags=flags,
        arguments=arguments,
        target=target,
        # With "=", a name that starts with "-" is not parsed as a flag.
        target_flag=f"--to={shlex.quote(target)}",
        corpus=format_code_span(config.data) if config.data else "local files",
        pairing="paired" if config.is_paired else "unpaired",
        fingerprint=format_code_span(record.corpus),
        versions=", ".join(format_code_span(f"{n} {v}") for n, v in record.versions.items()),
        plugin_note="" if config.classifier.architecture == "cnn" else _PLUGIN_NOTE,
    )
