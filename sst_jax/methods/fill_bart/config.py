"""The settings of delete and fill on BART."""

from typing import Annotated, ClassVar

from msgspec.structs import replace

from sst_jax.config import Added, Config, Schedule, Share, Size, TokenizerConfig, Weight
from sst_jax.methods.fill.config import (
    EXTENDABLE,
    DeletionConfig,
    PairedConfig,
    Ranking,
    Round,
    SearchConfig,
    TransferConfig,
)

_TUNING = Schedule(
    steps=500, max_epochs=1.5, batch_size=32, learning_rate=1e-4, checkpoint_every=250
)


class BartRanking(Ranking, frozen=True):
    """The weight of each term in a rewrite's score."""

    verdict: Weight = 0.45
    """The critic's log-odds of the target style against the others, up to 6."""
    natural: Weight = 0.1
    """Its log-odds that a person wrote the sentence."""
    cycle: Weight = 0.15
    """The editor's log-probability of turning the rewrite back."""


_RANKING = BartRanking(
    margin=0.25, editor=0.2, likeness=2.0, size=0.18, content=0.35, stock=0.15, jolt=0.6
)


_PAIRED = PairedConfig(
    replace(_TUNING, steps=1500, max_epochs=3.0, checkpoint_every=500), noise=0.0
)


class FillBartConfig(Config, frozen=True, tag="fill-bart"):
    """Train delete and fill on a pretrained BART: it learns to fill gaps, and then from its own
    best rewrites."""

    extendable: ClassVar[tuple[str, ...]] = EXTENDABLE
    names_pretrained: ClassVar[str] = "bart"
    targets_field: ClassVar[str] = "paired.targets"

    length_buckets: Size = 1
    """Padded lengths to batch by. More waste less on padding, and compile for longer."""
    dev_sentences: Size = 32
    """How many dev sentences are rewritten for each dev score."""
    tokenizer: TokenizerConfig = TokenizerConfig(vocab_size=10_000)
    bart: str = "facebook/bart-base"
    """A BART on the Hugging Face Hub, or a directory."""
    deletion: DeletionConfig = DeletionConfig()
    filler: Schedule = replace(_TUNING, steps=1500, max_epochs=5.0)
    blank_share: Share = 0.3
    """The share of the filler's inputs that are one gap, which trains it as a language model."""
    critic: Schedule = replace(_TUNING, steps=400)
    teaching: BartRanking = _RANKING
    """Ranks the rewrites that the editor learns from."""
    first: Round = Round(2500, SearchConfig(beams=2, maskings=6, shortlist=4), 0.6, 0.8, _TUNING)
    second: Round = Round(5000, SearchConfig(beams=4, shortlist=3), 0.6, 0.8, _TUNING)
    paired: Annotated[PairedConfig, Added(_PAIRED)] = _PAIRED
    ranking: BartRanking = _RANKING
    """Ranks in rewriting."""
    transfer: TransferConfig = TransferConfig(beams=4, maskings=4, shortlist=6)

    def __post_init__(self) -> None:
        if not self.transfer.beams:
            raise ValueError("transfer.beams 0 needs a tagger, and fill-bart has none")
