"""A language model's own tokenizer and chat template."""

import json
from collections.abc import Sequence
from pathlib import Path

import jinja2.sandbox
import numpy as np
import tokenizers

from sst_jax.errors import UserError

_PLACEHOLDER, _ANCHOR = "\ue000", "a"
_PLAIN_TEMPLATE = "{{ bos_token }}{{ messages[0].content }}\n\n"


class ChatTokenizer:
    """A `Tokenizer` for the text layer. Special tokens that a text spells out stay text."""

    def __init__(self, directory: Path, vocab_size: int) -> None:
        self._tokenizer = tokenizers.Tokenizer.from_file(directory / "tokenizer.json").compile()
        if (token_count := self._tokenizer.get_vocab_size()) > vocab_size:
            raise UserError(f"its tokenizer has {token_count} tokens, but its model {vocab_size}")
        self._turn_parts = _render_turn(directory)
        self.vocab_size = vocab_size
        # A SentencePiece-style tokenizer adds a leading space, and strips one when it decodes.
        self._anchor_ids = self.encode_fragment(_ANCHOR)
        self._space = "" if self.decode_fragment(self._anchor_ids).startswith(" ") else " "
        # A special token decodes to nothing, and a partial character to U+FFFD.
        texts = [self.decode_fragment([token]) for token in range(token_count)]
        texts += [""] * (vocab_size - token_count)
        self.pieces = [text.replace("\ufffd", "").encode() for text in texts]
        self.ends_line = np.array([text.splitlines() != [text] for text in texts])
        """Whether each token is special or contains a line break."""
        self.starts_word = np.array([text.startswith(" ") for text in texts])
        self.starts_character = np.array([not text.startswith("\ufffd") for text in texts])
        self.is_byte_fallback = np.zeros(vocab_size, bool)  # It reads any character from its bytes.

    def _encode(self, texts: Sequence[str], *, parses_special_tokens: bool) -> list[list[int]]:
        encodings = self._tokenizer.encode_batch(
            texts,
            add_special_tokens=False,
            encode_special_tokens=not parses_special_tokens,
            padding=None,
            truncation=None,
        )
        return [list(encoding.ids) for encoding in encodings]

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """Encode each of `texts` with a leading space, as it occurs within a line."""
        return self._encode([self._space + text for text in texts], parses_special_tokens=False)

    def encode_fragment(self, text: str) -> list[int]:
        """Encode `text` without adding a leading space."""
        return self._encode([text], parses_special_tokens=False)[0]

    def encode_chat(self, request: str, reply_start: str) -> list[int]:
        """Encode a user's turn, and the start of the assistant's."""
        before, after = self._encode(self._turn_parts, parses_special_tokens=True)
        user, assistant = self._encode([request, reply_start], parses_special_tokens=False)
        return before + user + after + assistant

    def decode(self, sentences: Sequence[Sequence[int]]) -> list[str]:
        return [self.decode_fragment(ids).removeprefix(" ") for ids in sentences]

    def decode_fragment(self, ids: Sequence[int]) -> str:
        return self._tokenizer.decode([*self._anchor_ids, *ids]).removeprefix(_ANCHOR)

    def compute_offsets(self, ids: Sequence[int]) -> list[int]:
        return [len(text) for text in self.decode([ids[:end] for end in range(len(ids))])]


def _render_turn(directory: Path) -> list[str]:
    """Return the template's text before and after a user's message, rendered in a sandbox."""
    options = json.loads((directory / "tokenizer_config.json").read_bytes())
    file = directory / "chat_template.jinja"
    template = file.read_text("utf-8") if file.exists() else options.get("chat_template")
    special_tokens = {
        name: token["content"] if isinstance(token := options.get(name), dict) else token or ""
        for name in ("bos_token", "eos_token")
    }
    sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
    try:
        text = sandbox.from_string(template or _PLAIN_TEMPLATE).render(
            messages=[{"role": "user", "content": _PLACEHOLDER}],
            add_generation_prompt=True,
            **special_tokens,
        )
    except jinja2.TemplateError as error:
        raise UserError(f"its chat template cannot be rendered: {error}") from error
    if len(parts := text.split(_PLACEHOLDER)) != 2:
        raise UserError("its chat template does not contain the user's message exactly once")
    return parts
