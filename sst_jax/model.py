"""The model that `load` and `train` return."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast, overload

import flax.linen as nn
import jax
import numpy as np

from sst_jax import methods, runtime
from sst_jax.config import Config
from sst_jax.configure import override, run_config
from sst_jax.data.corpus import get_style_index
from sst_jax.data.tokens import Tokenizer
from sst_jax.documents import Rewriting, Task, average_logits
from sst_jax.errors import UserError
from sst_jax.exporter import export_with_params, remove_run_paths
from sst_jax.methods.llm.config import LlmConfig
from sst_jax.methods.llm.examples import Examples
from sst_jax.methods.rewriting import TokenAdapter
from sst_jax.model_names import resolve_model
from sst_jax.results import Result
from sst_jax.rewriter import Rewriter
from sst_jax.store.files import Location
from sst_jax.store.loaded import LoadedRun
from sst_jax.text.chunks import SentenceChunks
from sst_jax.text.prose import Prose, find_prose

if TYPE_CHECKING:
    from sst_jax.methods.sst.explain import Explanation

# On Yelp, nine in ten dev sentences reach this, and most plain statements of fact do not.
_THRESHOLD = 0.9


def _list_texts(texts: object) -> list[str]:
    """Return `texts` as a list, or raise `UserError` unless it is an iterable of strings."""
    # Iterating over a mapping or a data frame yields its keys, and not its texts.
    if isinstance(texts, Mapping) or hasattr(texts, "columns"):
        raise UserError(
            f"expected a string or a list of strings, not a {type(texts).__name__}; "
            "pass the one column or value that holds the texts"
        )
    items = list(texts) if isinstance(texts, Iterable) and not isinstance(texts, bytes) else [texts]
    if invalid := [item for item in items if not isinstance(item, str)]:
        raise UserError(f"can only rewrite strings, not {invalid[0]!r:.60}")
    return cast(list[str], items)


class Model:
    """Rewrites text between the `styles` of one run. `load` and `train` return one."""

    def __init__(self, rewriter: Rewriter, config: Config, run: LoadedRun | None = None) -> None:
        self.rewriter, self.styles, self._run = rewriter, rewriter.styles, run
        self.config, self.targets = config, rewriter.targets or rewriter.styles

    @property
    def tokenizer(self) -> Tokenizer:
        """Encodes text that is already in the corpus's form, such as lower case."""
        return self.rewriter.processor.tokenizer

    @property
    def classifier(self) -> nn.Module | None:
        """The unbound style classifier, whose parameters are `params["classifier"]`."""
        return self.rewriter.classifier

    @property
    def generator(self) -> nn.Module | None:
        """The unbound module that writes text.

        Its parameters are `params["generator"]` for sst, `params["editor"]` for fill and
        fill-bart, and `params["autoencoder"]["autoencoder"]` for the latent methods. For
        fgim-bart, those are only the layers that are not frozen. For llm, it is the base model,
        and `params["adapter"]` has the adapter's tensors under PEFT's names.
        """
        return self.rewriter.generator

    @property
    def params(self) -> dict[str, Any]:
        """The trained parameters by stage name. Editing this dict does not change the model."""
        return jax.tree.map(lambda array: array, self._run.params if self._run else {})

    @property
    def directory(self) -> Path | None:
        """The run directory that the model was loaded from, if any."""
        return self._run.directory if self._run else None

    def _get_run(self) -> LoadedRun:
        if self._run is None:
            raise UserError("this model has no run directory, so it has no trained parameters")
        return self._run

    def replace_params(self, new_params: Mapping[str, Any]) -> Model:
        """Return a new model with `new_params`, a dict that has some or all keys of `params`."""
        return _load_model(self._get_run().replace_params(new_params), self.config)

    def save_pretrained(self, directory: Location) -> None:
        """Write the model to the new `directory`, as an export with a model card.

        The run directory that it was loaded from must still exist.
        """
        run = self._get_run()
        run.check_unchanged()
        replaced = {name: run.params[name] for name in run.replaced_stages}
        export_with_params(run.directory, directory, replaced)

    def _get_style_index(self, name: str) -> int:
        """Return the index of the style `name`, in any letter case that is unambiguous."""
        matches = [style for style in self.styles if style.casefold() == str(name).casefold()]
        return get_style_index(self.styles, matches[0] if len(matches) == 1 else name)

    def _parse_texts(self, texts: Sequence[str]) -> tuple[Prose, SentenceChunks]:
        processor = self.rewriter.processor
        prose = find_prose(texts, processor, self.rewriter.classify, self.config.table.language)
        return prose, SentenceChunks(prose, processor)

    def _override_settings(self, options: dict[str, Any]) -> Any:
        known = self.config.transfer.__struct_fields__
        if unknown := [name for name in options if name not in known]:
            raise UserError(
                f"this model's method, {methods.get_method_name(self.config)}, has no setting "
                f"{unknown[0]!r}; it has: {', '.join(known)}"
            )
        return override(self.config.transfer, options)

    @overload
    def transfer(self, text: str, to: str, source: str | None = None, **options: Any) -> str: ...

    @overload
    def transfer(
        self, text: Iterable[str], to: str, source: str | None = None, **options: Any
    ) -> list[str]: ...

    def transfer(
        self, text: str | Iterable[str], to: str, source: str | None = None, **options: Any
    ) -> str | list[str]:
        """Rewrite one text, or many, in the style `to`.

        Without `source`, the classifier finds each sentence's style, and one that has the style
        `to` stays as it is. In a text of several sentences, only those change that have the source
        style with a probability of `threshold`, an option that defaults to 0.9. Other `options`
        override the run's `transfer` settings, such as `strength` or `beams`.
        """
        if isinstance(text, str):
            return self.transfer([text], to, source, **options)[0]
        return self.rewrite_texts(text, to, source, **options).build_outputs()

    @overload
    def report(self, text: str, to: str, source: str | None = None, **options: Any) -> Result: ...

    @overload
    def report(
        self, text: Iterable[str], to: str, source: str | None = None, **options: Any
    ) -> list[Result]: ...

    def report(
        self, text: str | Iterable[str], to: str, source: str | None = None, **options: Any
    ) -> Result | list[Result]:
        """Like `transfer`, but with the edits, and with the status of each sentence."""
        if isinstance(text, str):
            return self.report([text], to, source, **options)[0]
        return self.rewrite_texts(text, to, source, **options).build_results()

    def rewrite_texts(
        self,
        texts: Iterable[str],
        to: str,
        source: str | None = None,
        threshold: float = _THRESHOLD,
        **options: Any,
    ) -> Rewriting:
        """Run the rewriter, for `transfer`, `report` and the command."""
        texts, settings = _list_texts(texts), self._override_settings(options)
        if not (isinstance(threshold, int | float) and 0 <= threshold <= 1):
            raise UserError(f"threshold must be a number from 0 to 1, not {threshold!r}")
        target_index = self._get_style_index(to)
        if self.styles[target_index] not in self.targets:
            raise UserError(
                f"this model was not trained to write {to}; it writes: {', '.join(self.targets)}"
            )
        source_index = None if source is None else self._get_style_index(source)
        language_code = self.config.table.language
        task = Task(self.rewriter, settings, language_code, target_index, source_index, threshold)
        return Rewriting(task, texts)

    def classify(self, texts: Sequence[str]) -> list[str]:
        """Return the style that the model's classifier assigns to the prose of each text."""
        if isinstance(texts, str):
            raise UserError("classify takes a list of texts, not a bare string")
        if (classify := self.rewriter.classify) is None:
            raise UserError("this model has no classifier")
        prose, chunked = self._parse_texts(_list_texts(texts))
        styles = np.zeros(len(prose.texts), int)
        if chunked.chunks:
            owners = np.array([sentence[0] for sentence in prose.sentences])[chunked.owners]
            indices, logits = average_logits(classify, chunked.lines, owners)
            styles[indices] = logits.argmax(axis=1)
        return [self.styles[style] for style in styles]

    def explain(
        self, text: str, to: str | None = None, source: str | None = None, **options: Any
    ) -> Explanation:
        """Return the steps by which one sentence is rewritten, on the words that the model reads.

        The styles default to the classifier's likeliest and least likely.
        """
        # Imported here, to keep them out of the loading time of other methods.
        from sst_jax.methods.sst.explain import explain
        from sst_jax.methods.sst.rewriter import SstRewriter

        adapter = self.rewriter
        if not (
            isinstance(adapter, TokenAdapter) and isinstance(adapter.token_rewriter, SstRewriter)
        ):
            raise UserError(
                "explain shows the steps of the method sst, but this model's is "
                f"{methods.get_method_name(self.config)}; transfer --json reports on any "
                "method's rewrites"
            )
        chunked = self._parse_texts(_list_texts([text]))[1]
        ids, window = chunked.lines.tokens.values.tolist(), adapter.processor.window
        if not 0 < len(ids) <= window:
            raise UserError(
                f"can explain one sentence of 1 to {window} known tokens; this text has {len(ids)}"
            )
        ranking = np.argsort(-adapter.classify([" ".join(chunked.lines)])[0]).tolist()
        start = ranking[0] if source is None else self._get_style_index(source)
        ranking.remove(start)
        end = ranking[-1] if to is None else self._get_style_index(to)
        settings = self._override_settings(options)
        return explain(adapter.token_rewriter, ids, self.styles, start, end, settings)


def _load_model(run: LoadedRun, config: Config) -> Model:
    return Model(methods.get_method(config).rewriter.load_rewriter(run, config), config, run)


def load(
    run: Location | None = None, *, examples: Examples | None = None, pretrained: str | None = None
) -> Model:
    """Open a finished run, or a bundled model: "sentiment", the default, or "detox".

    A string OWNER/NAME[@REVISION] that is not a local path is downloaded from the Hugging Face hub.

    A run needs no corpus, and no code from its directory is executed. Only a run of the method llm
    needs anything else: its base model, for which `pretrained` can name a local copy.

    The name "llm" opens a pretrained language model, which is downloaded on first use. It takes
    `pretrained`, a hub name or a directory, and `examples`: a CSV or TSV file of pairs, or a
    mapping from two style names to lists of aligned sentences.
    """
    runtime.configure_jax()
    directory, is_downloaded = resolve_model(run)
    if directory is None:
        from sst_jax.methods.llm.few_shot import LlmRewriter

        config = LlmConfig() if pretrained is None else LlmConfig(pretrained=pretrained)
        return Model(LlmRewriter(config, examples), config)
    if examples is not None:
        raise UserError("examples apply only to the model llm, and not to a run")
    loaded_run, saved_config = LoadedRun(directory), run_config(directory)
    if is_downloaded:  # Otherwise its author could choose a local file for `evaluate` to read.
        saved_config = remove_run_paths(saved_config)
    if pretrained is None:
        return _load_model(loaded_run, saved_config)
    if not saved_config.loads_pretrained:
        raise UserError("pretrained applies only to the model llm, and to a run of that method")
    return _load_model(loaded_run, override(saved_config, {"pretrained": pretrained}))
