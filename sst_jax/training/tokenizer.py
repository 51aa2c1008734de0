"""How a run gets its vocabulary."""

from collections.abc import Sequence

from sst_jax.config import Config
from sst_jax.data.bpe import train_bpe
from sst_jax.store.identity import External
from sst_jax.text.surface import Conventions


class TokenizerTrainer:
    """Learns BPE from the corpus. A method that starts from a pretrained model picks a subclass."""

    def __init__(self, config: Config) -> None:
        self.config = config

    def check_config(self) -> None:
        """Raise `UserError` for a setting that cannot work, before a new run saves it."""

    def get_external(self) -> External:
        """Return the inputs from outside the run that are part of the stage's identity."""
        return {}

    def train_model(self, texts: Sequence[str], conventions: Conventions) -> bytes:
        """Return a serialized SentencePiece model for `texts`."""
        return train_bpe(texts, self.config.tokenizer.vocab_size, conventions.tokenised)
