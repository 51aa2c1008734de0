"""The registry of methods. Importing it, or a method's config, does not import JAX."""

import importlib
import importlib.util
import pkgutil
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from sst_jax.config import Config

if TYPE_CHECKING:
    from sst_jax.training.tokenizer import TokenizerTrainer


class Method(NamedTuple):
    """Names the parts of a method. Each part is imported on first use."""

    package: str
    """The package that has the modules `config`, `stages` and `rewriter`."""
    config_name: str
    """The subclass of `Config` in its `config` module."""
    tokenizer_name: str = "sst_jax.training.tokenizer:TokenizerTrainer"

    @property
    def config_class(self) -> type[Config]:
        return pkgutil.resolve_name(f"{self.package}.config:{self.config_name}")

    @property
    def tokenizer_class(self) -> type[TokenizerTrainer]:
        return pkgutil.resolve_name(self.tokenizer_name)

    @property
    def stages(self) -> ModuleType:
        """Has `train(run, config, data)`."""
        return importlib.import_module(f"{self.package}.stages")

    @property
    def tasks(self) -> ModuleType | None:
        """Has `make_tasks(config, data)`, which gives its `TrainingTask`s by stage name."""
        return self._import_optional("tasks")

    @property
    def outline(self) -> ModuleType | None:
        """Has `outline_stages(config, data)`, which gives the `StageOutline`s of a run."""
        return self._import_optional("outline")

    def _import_optional(self, module: str) -> ModuleType | None:
        name = f"{self.package}.{module}"
        return importlib.import_module(name) if importlib.util.find_spec(name) else None

    @property
    def rewriter(self) -> ModuleType:
        """Has `load_rewriter(run, config)`, and `list_stages(directory, config)` for an export."""
        return importlib.import_module(f"{self.package}.rewriter")


_BART_TOKENIZER = "sst_jax.pretrained.bart_tokenizer:BartTokenizerTrainer"
_LLM_TOKENIZER = "sst_jax.methods.llm.vocabulary:LlmTokenizerTrainer"
METHODS = {
    "sst": Method("sst_jax.methods.sst", "SstConfig"),
    "fill": Method("sst_jax.methods.fill", "FillConfig"),
    "fill-bart": Method("sst_jax.methods.fill_bart", "FillBartConfig", _BART_TOKENIZER),
    "fgim": Method("sst_jax.methods.fgim", "FgimConfig"),
    "fgim-bart": Method("sst_jax.methods.fgim_bart", "FgimBartConfig", _BART_TOKENIZER),
    "emb2emb": Method("sst_jax.methods.emb2emb", "Emb2EmbConfig"),
    "llm": Method("sst_jax.methods.llm", "LlmConfig", _LLM_TOKENIZER),
}
"""By the `tag` of the config class, which is the key `method` of a config file."""


def get_method_name(config: Config) -> str:
    return str(config.__struct_config__.tag)


def get_method(config: Config) -> Method:
    return METHODS[get_method_name(config)]
