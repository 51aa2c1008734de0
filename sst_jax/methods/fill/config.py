"""The settings of delete and fill."""

from typing import Annotated, ClassVar

from msgspec import Meta

from sst_jax.config import (
    Added,
    Config,
    Rate,
    Schedule,
    Settings,
    Share,
    Size,
    TransformerConfig,
    Weight,
)

SmallCount = Annotated[int, Meta(ge=1, le=64)]
EXTENDABLE = tuple(
    f"{section}.train.{name}"
    for section in ("second", "paired")
    for name in ("steps", "max_epochs")
)


class DeletionConfig(Settings, frozen=True):
    """Selects the style words of a sentence."""

    alpha: Share = 0.4
    """Delete words until the source style's probability is below this."""
    beta: Share = 0.5
    """Leave at least this share of the words."""


class FluencyConfig(Settings, frozen=True):
    """The language model that ranks rewrites."""

    model: TransformerConfig = TransformerConfig(width=192, decoder_layers=3)
    """It has no encoder."""
    train: Schedule = Schedule(steps=8000, max_epochs=8.0, checkpoint_every=2000, weight_decay=0.1)


class Ranking(Settings, frozen=True):
    """The weight of each term in a rewrite's score."""

    style: Weight = 3.0
    """The classifier's log-probability of the target style."""
    margin: Weight = 0.45
    """Its log-odds, up to 6."""
    editor: Weight = 0.3
    """The editor's log-probability of the script."""
    likeness: Weight = 2.5
    """The cosine between the removed and the added words, which is high for opposites."""
    length: Weight = 0.0
    """The change in length, up to one token more, since a shorter sentence is always likelier."""
    size: Weight = 0.3
    """Penalty: the tokens removed and added."""
    content: Weight = 0.25
    """Penalty: the rarity of those of them that belong to no style."""
    punctuation: Weight = 0.7
    """Penalty: the punctuation among them, except marks in which the corpus's styles differ."""
    stock: Weight = 0.3
    """Penalty: the frequency of the added style words, which discourages always using "great"."""
    repeats: Weight = 2.0
    """Penalty: added words that occur twice in the sentence."""
    fluency: Weight = 0.15
    """The rise in the sentence's log-probability, by the language model."""
    jolt: Weight = 0.7
    """Penalty: the drop in the log-probability of the kept tokens."""
    residue: Weight = 0.5
    """Penalty: how much likelier tokens are in the source style than in the target style."""


class SearchConfig(Settings, frozen=True):
    """A search for rewrites."""

    beams: SmallCount = 8
    """Beam width. 1, with no maskings or revisions, is one greedy pass."""
    maskings: Annotated[int, Meta(ge=0, le=16)] = 0
    """Masked versions of each sentence whose gaps the editor also fills."""
    revisions: Annotated[int, Meta(ge=0, le=4)] = 0
    """Rounds in which the least fluent words of the best rewrite are rewritten."""
    shortlist: SmallCount = 5
    """Proposals that the language model scores."""
    strength: Annotated[float, Meta(ge=0.1, le=10)] = 1.0
    """Higher makes more edits, and asks for a clearer style; 0.5 is light and 2 is strong."""

    @property
    def ranks(self) -> bool:
        return self.beams > 1 or self.maskings > 0 or self.revisions > 0


class TransferConfig(SearchConfig, frozen=True):
    """Rewriting. `transfer` can override each of these."""

    beams: Annotated[int, Meta(ge=0, le=64)] = 8
    """Beam width; 1 is greedy decoding, and 0 uses the one-pass tagger."""
    candidates: SmallCount = 1
    """Ranked rewrites of each sentence that --json and `report` list."""


class AbstainingTransferConfig(TransferConfig, frozen=True):
    """Rewriting. `transfer` can override each of these."""

    min_acceptability: Annotated[Share, Added(0.0)] = 0.0
    """Leave a sentence as it is if its rewrite is less likely than this to be acceptable."""


class Round(Settings, frozen=True):
    """The editor rewrites training sentences, and learns the best rewrites in both directions."""

    sentences: Size = 80_000
    """How many it rewrites."""
    search: SearchConfig = SearchConfig()
    keep: Share = 0.6
    """The share of each style's rewrites, by score, that it learns to write."""
    keep_reversed: Share = 0.8
    """The share that it learns to turn back into their sentences."""
    train: Schedule = Schedule(
        steps=3000, max_epochs=4.0, learning_rate=1e-3, checkpoint_every=3000
    )

    def __post_init__(self) -> None:
        if not self.search.ranks:
            raise ValueError(
                "a round needs rewrites to choose from; raise beams, maskings or revisions"
            )
        if not self.keep + self.keep_reversed:
            raise ValueError("a round needs pairs to learn; raise keep or keep_reversed")


class TaggerConfig(Settings, frozen=True):
    """An encoder that edits in one pass, for `--beams 0`."""

    tags: Annotated[int, Meta(ge=0, le=65_536)] = 0
    """How many kinds of edit it knows. With 0, the run has no tagger."""
    keep: Annotated[float, Meta(gt=0, le=1)] = 0.9
    """The share of each style's last rewrites, by score, that it learns."""
    model: TransformerConfig = TransformerConfig(feed_forward=384, dropout=0.1)
    """It has no decoder."""
    train: Schedule = Schedule(steps=3000, max_epochs=10.0, checkpoint_every=3000)

    def __post_init__(self) -> None:
        if self.tags == 1:
            raise ValueError("one tag is for no edit, so it needs at least 2")


class PairedConfig(Settings, frozen=True):
    """The editor of a paired corpus, which learns from its pairs in one stage."""

    train: Schedule = Schedule(steps=4000, max_epochs=100.0, batch_size=64)
    noise: Rate = 0.2
    """The share of the words common to a pair's sides that are swapped or deleted in training.
    It rises, up to 0.5, if the schedule has more than 10 epochs."""
    style: Annotated[Weight, Added(0.5)] = 0.5
    """In ranking, the weight of the classifier's log-probability, beside the editor's."""
    targets: Annotated[tuple[str, ...], Added(())] = ()
    """The styles that it learns to write; by default, all."""


class PairedFillConfig(PairedConfig, frozen=True):
    """The editor of a paired corpus, which learns from its pairs in one stage."""

    model: TransformerConfig = TransformerConfig(width=96, feed_forward=256)
    """Takes the place of `model`. It is smaller, since paired corpora are."""
    reads_pointers: Annotated[bool, Added(False)] = True
    """Score each pointer of a script by the encoder's states there, which is learned sooner."""
    unchanged: Annotated[Share, Added(0.0)] = 0.0
    """For each pair, this many sentences that it learns need no edit, so that it can abstain."""
    encoder: Annotated[str, Added("")] = ""
    """A BERT-like model with the shape of `model`, whose first layers the editor starts from."""
    coverage: Annotated[float, Meta(gt=0, le=1), Added(1.0)] = 1.0
    """Below 1, it writes only the tokens that make up this share of the pairs' insertions."""


class FillConfig(Config, frozen=True, tag="fill"):
    """Train delete and fill: an editor learns to fill gaps, and then from its own best rewrites."""

    extendable: ClassVar[tuple[str, ...]] = EXTENDABLE
    addable: ClassVar[tuple[str, ...]] = ("tagger.tags",)
    training_model_fields: ClassVar[tuple[str, ...]] = ("paired.encoder",)
    targets_field: ClassVar[str] = "paired.targets"
    parent_field: ClassVar[str] = "teacher"
    inherited_stage: ClassVar[str] = "second-pairs"
    parent_methods: ClassVar[tuple[str, ...]] = ("fill-bart", "fill")
    shares_styles: ClassVar[bool] = True

    teacher: str = ""
    """A finished run of fill-bart or fill, whose rewrites the editor learns in place of its own."""
    model: TransformerConfig = TransformerConfig(width=160, encoder_layers=3)
    deletion: DeletionConfig = DeletionConfig()
    fluency: FluencyConfig = FluencyConfig()
    filler: Schedule = Schedule(steps=7000, max_epochs=30.0, checkpoint_every=2000)
    teaching: Ranking = Ranking(
        style=1.5,
        margin=0.5,
        editor=0.2,
        likeness=3.0,
        length=1.1,
        size=0.5,
        stock=0.2,
        fluency=0.33,
        jolt=0.4,
        residue=0.35,
    )
    """Ranks the rewrites that the editor learns from."""
    first: Round = Round(
        sentences=50_000,
        search=SearchConfig(beams=3, maskings=8, shortlist=8),
        keep=0.55,
        train=Schedule(steps=1200, max_epochs=4.0, learning_rate=1e-3),
    )
    second: Round = Round(search=SearchConfig(revisions=1, shortlist=6))
    paired: Annotated[PairedFillConfig, Added(PairedFillConfig(reads_pointers=False))] = (
        PairedFillConfig()
    )
    tagger: TaggerConfig = TaggerConfig()
    ranking: Ranking = Ranking()
    """Ranks in rewriting."""
    transfer: AbstainingTransferConfig = AbstainingTransferConfig()

    def __post_init__(self) -> None:
        if not (self.transfer.beams or self.tagger.tags):
            raise ValueError("transfer.beams 0 needs a tagger; raise tagger.tags")
        if not self.is_paired and (self.paired.targets or self.paired.encoder):
            raise ValueError("paired.targets and paired.encoder apply only to a paired corpus")
        if self.teacher and self.is_paired:
            raise ValueError("a paired corpus needs no teacher; give one or the other")
