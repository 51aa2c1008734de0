"""The vocabulary of a method that starts from BART."""

from collections.abc import Sequence

from sst_jax.pretrained.bart import build_bart_vocabulary, read_bart_config
from sst_jax.pretrained.hub import get_revision
from sst_jax.store.identity import External
from sst_jax.text.surface import Conventions
from sst_jax.training.tokenizer import TokenizerTrainer


class BartTokenizerTrainer(TokenizerTrainer):
    """Selects the pieces of the model `config.pretrained` that the corpus uses most."""

    def check_config(self) -> None:
        read_bart_config(self.config.pretrained)

    def get_external(self) -> External:
        return get_revision(self.config.pretrained)

    def train_model(self, texts: Sequence[str], conventions: Conventions) -> bytes:
        return build_bart_vocabulary(
            self.config.pretrained, texts, self.config.tokenizer.vocab_size
        )
