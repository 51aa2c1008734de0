r"""An adapter's prompt: `> SENTENCE\nSTYLE:`, which it continues with ` REWRITE\n`."""

from collections.abc import Sequence
from typing import NamedTuple

from sst_jax.pretrained.chat_tokenizer import ChatTokenizer


class Template(NamedTuple):
    """The language model's token ids around a sentence."""

    prefix: tuple[int, ...]
    """A model uses its first position as an attention sink, so no word should be there."""
    suffixes: tuple[tuple[int, ...], ...]
    """By target style."""
    stop_id: int

    @classmethod
    def from_styles(cls, tokenizer: ChatTokenizer, styles: Sequence[str]) -> Template:
        encode = tokenizer.encode_fragment
        suffixes = tuple(tuple(encode(f"\n{style}:")) for style in styles)
        return cls(tuple(encode(">")), suffixes, encode("\n")[-1])
