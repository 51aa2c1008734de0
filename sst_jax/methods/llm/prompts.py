"""The two prompts of a direction: one rewrites a sentence, and one classifies its style."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from sst_jax.errors import UserError
from sst_jax.methods.llm.examples import Direction
from sst_jax.methods.llm.generation import complete, complete_lines, encode_prompt
from sst_jax.pretrained.chat_tokenizer import ChatTokenizer
from sst_jax.pretrained.llama import PretrainedLlama
from sst_jax.terminal import log_message

_MAX_EXAMPLE_TOKENS = 1000
_CLASSIFIER_PAIR_COUNT = 4


def _fit_examples(model: PretrainedLlama, direction: Direction) -> Direction:
    """Keep the first pairs that fit in the prompt."""
    source, target, pairs = direction
    encoded = model.tokenizer.encode([f"{source}: {a}\n{target}: {b}\n\n" for a, b in pairs])
    limit = min(_MAX_EXAMPLE_TOKENS, model.max_length // 2)
    count = int(np.count_nonzero(np.cumsum([len(ids) for ids in encoded]) <= limit))
    if not count:
        raise UserError(f"the first example pair has more than {limit} tokens; use short sentences")
    if count < len(pairs):
        log_message(f"using the first {count} of {len(pairs):,} examples, to fit {limit} tokens")
    return direction._replace(pairs=pairs[:count])


def encode_rewriting_prompt(tokenizer: ChatTokenizer, direction: Direction) -> list[int]:
    source, target, pairs = direction
    return tokenizer.encode_chat(
        f"Rewrite each {source} sentence so that it is {target}. Keep its topic.",
        "".join(f"{source}: {a}\n{target}: {b}\n\n" for a, b in pairs) + f"{source}:",
    )


class Prompts:
    """The user's sentence is one more line of a list in the assistant's turn, and never a request.

    Decoding stops at the end of the next line.
    """

    def __init__(self, model: PretrainedLlama, direction: Direction) -> None:
        self._model = model
        self.direction = source, target, pairs = _fit_examples(model, direction)
        rewriting = encode_rewriting_prompt(model.tokenizer, self.direction)
        lines = [
            f"sentence: {pair[side]}\nstyle: {direction[side]}\n\n"
            for pair in pairs[:_CLASSIFIER_PAIR_COUNT]
            for side in (0, 1)
        ]
        # Shuffled, or the model would predict the alternation.
        order = np.random.default_rng(0).permutation(len(lines))
        classifying = model.tokenizer.encode_chat(
            f"Say whether each sentence is {source} or {target}.",
            "".join(lines[index] for index in order) + "sentence:",
        )
        prompts = [encode_prompt(model, tokens) for tokens in (rewriting, classifying)]
        length = max(prompt.segments.size for prompt in prompts)  # They then share their programs.
        self._rewriting, self._classifying = (prompt.pad_to(length) for prompt in prompts)

    def encode_sentences(self, sentences: Sequence[str]) -> list[list[int]]:
        """Return the tokens that follow the rewriting prompt."""
        return self._model.tokenizer.encode([f"{x}\n{self.direction.target}:" for x in sentences])

    def propose_rewrites(self, sentences: Sequence[str], source_bias: ArrayLike) -> list[str]:
        inputs = self.encode_sentences(sentences)
        return complete_lines(self._model, self._rewriting, inputs, source_bias)

    def compute_target_log_odds(self, sentences: Sequence[str]) -> NDArray[np.float32]:
        """Compare the logits of the first token in which the two styles' names differ."""
        tokenizer = self._model.tokenizer
        names = tokenizer.encode([f"{name}\n" for name in self.direction[:2]])
        common = names[0][: np.argmax([a != b for a, b in zip(*names, strict=False)])]
        encoded = tokenizer.encode([f"{text}\nstyle:" for text in sentences])
        inputs, label_ids = [ids + common for ids in encoded], [ids[len(common)] for ids in names]
        logits = complete(self._model, self._classifying, inputs, 1, 0, label_ids).label_logits
        return logits[:, 1] - logits[:, 0]
