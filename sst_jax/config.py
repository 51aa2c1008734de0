"""The settings that every method shares. Nothing here imports JAX."""

import numbers
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, get_type_hints

from msgspec import Meta, Struct, ValidationError, convert, to_builtins

from sst_jax.errors import UserError

Count = Annotated[int, Meta(ge=0)]
Size = Annotated[int, Meta(ge=1)]
Share = Annotated[float, Meta(ge=0, le=1)]
Rate = Annotated[float, Meta(ge=0, lt=1)]
# The upper bound rejects "inf", which TOML and the command line both accept.
Positive = Annotated[float, Meta(gt=0, le=1e9)]
Weight = Annotated[float, Meta(ge=0, le=1e9)]
Precision = Literal["auto", "float32", "bfloat16"]


class Added(NamedTuple):
    """Marks a field that earlier runs lack: `clip: Annotated[float, Added(0.0)] = 1.0`.

    A saved config without the field decodes as `legacy_value`, and at that value the field is no
    part of any stage's identity. The default can then be anything, and can change later.
    """

    legacy_value: Any
    """The value that reproduces the behavior from before the field existed."""


OPEN_TABLE = "style_loss.terms"
"""The one table whose keys the user chooses: a term's name, and then one of its settings."""


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    """Frozen, hashable, and strict about keys."""


class TableConfig(Settings, frozen=True):
    """How to read a corpus that is a table, or a set from the TFDS catalogue."""

    text: str = ""
    """The column of texts. Not needed if it has a usual name, such as text or review."""
    label: str = ""
    """The column of labels. Not needed if it has a usual name, such as label or stars."""
    styles: tuple[str, ...] = ()
    """Each style's labels, as in negative=1,2 positive=4,5; rows with others are dropped."""
    columns: Annotated[tuple[str, ...], Added(())] = ()
    """For a paired corpus, each style's columns, as in toxic=toxic civil=neutral1,neutral2."""
    unit: Literal["document", "sentence"] = "document"
    """What a row holds. Documents are split into sentences."""
    language: str = "en"
    """The language whose rules split sentences, such as de. It applies to any source."""
    unquoted: bool = False
    """Take quotation marks in CSV and TSV as ordinary text, and not as enclosing cells."""


class TokenizerConfig(Settings, frozen=True):
    """SentencePiece BPE."""

    vocab_size: Annotated[int, Meta(ge=300, le=1_000_000)] = 4096
    """Pieces to aim for. A small corpus gets fewer; one with many characters gets more."""
    max_tokens: Annotated[int, Meta(ge=8, le=1024)] = 48
    """The model's window. Training skips longer sentences; rewriting takes them in parts."""
    min_sentences: Annotated[int, Meta(ge=1, le=1000), Added(1)] = 3
    """A piece must occur in this many distinct sentences, so that an export spells no rare name."""


class Schedule(Settings, frozen=True):
    """The budget and AdamW settings of one trained stage."""

    steps: Count = 1000
    """Optimiser steps."""
    max_epochs: Positive = 1000.0
    """On a small corpus, stop after this many passes over it, though not before step 300."""
    batch_size: Size = 128
    """Sentences a step, over all devices. Giving it alone turns `batch_tokens` off."""
    batch_tokens: Annotated[Count, Added(0)] = 0
    """If not 0, replaces `batch_size`: tokens a step, over all devices and without padding."""
    learning_rate: Positive = 3e-3
    """The peak, reached after `warmup_steps`."""
    warmup_steps: Count = 100
    """Steps over which the rate rises from zero."""
    decay_share: Share = 0.5
    """The last share of the steps, over which the rate falls to zero."""
    weight_decay: Weight = 0.01
    """Decoupled weight decay, on matrices only."""
    checkpoint_every: Size = 1000
    """Steps between dev scores, each saved with a checkpoint."""


class ClassifierConfig(Settings, frozen=True):
    """The style classifier."""

    architecture: str = "cnn"
    """cnn, or a name given to `sst_jax.register_classifier`."""
    width: Size = 64
    """Size of a token embedding."""
    filters: Size = 64
    """Filters of each window size."""
    windows: Annotated[tuple[Size, ...], Meta(min_length=1)] = (1, 2, 3, 4, 5)
    """Window sizes, in tokens."""
    dropout: Rate = 0.3
    """Dropout on the pooled features."""
    train: Schedule = Schedule(steps=2000, max_epochs=6.0)


class TransformerConfig(Settings, frozen=True):
    """The size and shape of an encoder-decoder Transformer."""

    width: Size = 128
    """Size of the hidden state."""
    heads: Size = 4
    """Attention heads; they divide `width`."""
    feed_forward: Size = 512
    """Size of the feed-forward layers."""
    encoder_layers: Size = 2
    """Layers in the encoder."""
    decoder_layers: Size = 2
    """Layers in the decoder."""
    dropout: Rate = 0.0
    """Dropout on each sub-layer's output."""
    norm: Literal["pre", "post"] = "pre"
    """Layer norm before each sub-layer, or after its residual sum."""
    activation: Literal["relu", "gelu", "gelu_tanh"] = "relu"
    """The feed-forward activation."""

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise ValueError(f"heads ({self.heads}) must divide width ({self.width})")


class Config(Settings, frozen=True, tag_field="method"):
    """What every run has. Each method adds its own sections in a subclass."""

    context: ClassVar[tuple[str, ...]] = ("data", "encoding", "micro_batches", "remat")
    """The settings that may change on resuming. The corpus is identified by its fingerprint."""
    extendable: ClassVar[tuple[str, ...]] = ()
    """The budgets that may grow in a run directory that exists."""
    addable: ClassVar[tuple[str, ...]] = ()
    """The settings that may rise from 0 there, since they only add a stage at the end."""
    names_pretrained: ClassVar[str] = ""
    """The setting that names a pretrained model to start from, if any."""
    training_model_fields: ClassVar[tuple[str, ...]] = ()
    """The settings that may name another pretrained model, which only training reads."""
    targets_field: ClassVar[str] = ""
    """The setting that may limit the styles that the run learns to write."""
    loads_pretrained: ClassVar[bool] = False
    """Whether a finished run still needs that model, since it holds only an adapter."""
    parent_field: ClassVar[str] = "init_from"
    """The setting that may name another run."""
    inherited_stage: ClassVar[str] = ""
    """The stage that this run then takes from it."""
    parent_methods: ClassVar[tuple[str, ...]] = ()
    """The methods that it may be a run of."""
    shares_styles: ClassVar[bool] = False
    """Whether it has to have this run's styles."""
    freezes_parent: ClassVar[bool] = False
    """Whether the weights from `init_from` stay as they are, and so keep their window."""

    data: str = ""
    """The corpus: a directory of one file per style, a table, tfds:NAME, or synthetic."""
    encoding: Annotated[str, Added("utf-8")] = "utf-8"
    """The encoding of the corpus's text files, such as cp1252 or utf-16."""
    parallel: Annotated[bool, Added(False)] = False
    """The corpus is a paired directory: line n of each style's file is the same sentence."""
    style_names: tuple[str, ...] = ()
    """Names for the styles that the corpus calls 0, 1, ..."""
    seed: Annotated[int, Meta(ge=0, lt=2**31)] = 0
    """Seeds the weights, the order of batches and all noise."""
    precision: Precision = "auto"
    """Arithmetic; auto is bfloat16 on a GPU or TPU and float32 on a CPU."""
    micro_batches: Annotated[int, Meta(ge=1, le=1024)] = 1
    """Accumulate the generator's gradient over so many parts of each batch, to save memory."""
    remat: bool = False
    """Compute each Transformer layer again for its gradient, to save memory."""
    init_from: str = ""
    """A finished run whose tokenizer and weights this one starts from."""
    length_buckets: Size = 3
    """Padded lengths to batch by. More waste less on padding, and compile for longer."""
    dev_sentences: Size = 1000
    """How many dev sentences are rewritten for each dev score."""
    auto_balance_topics: Annotated[bool, Added(False)] = True
    """If the styles differ much in topic, drop training sentences until they no longer do."""
    balance_topics: bool = False
    """Do that on any corpus, and for every topical word, even one that carries the style."""
    table: TableConfig = TableConfig()
    tokenizer: TokenizerConfig = TokenizerConfig()
    classifier: ClassifierConfig = ClassifierConfig()

    if TYPE_CHECKING:

        @property
        def transfer(self) -> Any:
            """The rewriting settings, a section that each subclass declares."""

    def check_plugins(self) -> None:
        """Raise `UserError` if the method's own settings misuse a plugin."""

    def check_transfer(self, options: Any) -> None:
        """Raise `UserError` if a run of this config cannot rewrite with the settings `options`."""

    @property
    def is_paired(self) -> bool:
        return self.parallel or bool(self.table.columns)

    @property
    def target_styles(self) -> tuple[str, ...]:
        """The styles that the run learns to write, if not all of them."""
        return tuple(flatten(self)[self.targets_field]) if self.targets_field else ()

    @property
    def parent(self) -> str:
        """The run that the `parent_field` setting names, if any."""
        return getattr(self, self.parent_field)

    @property
    def pretrained(self) -> str:
        """The pretrained model that the run starts from, and whose pieces it has to read."""
        return self.names_pretrained and flatten(self)[self.names_pretrained]


def convert_setting(value: Any, expected_type: Any, name: str = "", error_prefix: str = "") -> Any:
    """Return `value`, the setting or section `name`, as `expected_type`, or raise `UserError`."""
    try:
        return convert(value, expected_type)
    except ValidationError as error:
        problem, _, field = str(error).replace("`", "").partition(" - at $.")
        name = f"{name}.{field}".strip(".") or "a setting"
        raise UserError(f"{error_prefix}bad value for {name}: {problem}") from None


def _encode_builtin(value: Any) -> Any:
    """NumPy's numbers as Python's, and paths as strings."""
    return (
        value.item() if isinstance(value, numbers.Number) and hasattr(value, "item") else str(value)
    )


def flatten(settings: Settings | dict[str, Any], keep_empty: bool = False) -> dict[str, Any]:
    """Every value, under its dotted name. An empty table is dropped, unless `keep_empty`."""
    flat: dict[str, Any] = {}
    for key, value in to_builtins(settings, enc_hook=_encode_builtin).items():
        if isinstance(value, dict) and (value or not keep_empty):
            flat |= {f"{key}.{name}": leaf for name, leaf in flatten(value, keep_empty).items()}
        else:
            flat[key] = value
    return flat


@cache
def get_legacy_values(section: type[Settings]) -> dict[str, Any]:
    """Return the `legacy_value` of each field of `section` that is marked `Added`."""
    return {
        name: marker.legacy_value
        for name, annotation in get_type_hints(section, include_extras=True).items()
        for marker in getattr(annotation, "__metadata__", ())
        if isinstance(marker, Added)
    }


def flatten_identity(settings: Settings) -> dict[str, Any]:
    """Like `flatten`, but without the `Added` fields that have their legacy value."""
    legacy_values, flat = get_legacy_values(type(settings)), dict[str, Any]()
    for name in settings.__struct_fields__:
        value = getattr(settings, name)
        if name not in legacy_values or value != legacy_values[name]:
            flat |= flatten(
                {name: flatten_identity(value) if isinstance(value, Settings) else value}
            )
    return flat


def select_settings(flat: Mapping[str, Any], *names: str) -> dict[str, Any]:
    """Return the entries of `flat` that are one of `names`, or are in one of those sections."""
    prefixes = tuple(f"{name}." for name in names)
    return {key: value for key, value in flat.items() if f"{key}.".startswith(prefixes)}


def format_settings(flat: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in flat.items())
