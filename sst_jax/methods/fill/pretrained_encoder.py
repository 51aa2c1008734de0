"""Starting the stages of a paired run from a pretrained encoder, such as MiniLM."""

import dataclasses
import functools

import jax
import numpy as np
import optax
from numpy.typing import NDArray

from sst_jax.data.tokens import END, SPECIALS, Tokenizer
from sst_jax.errors import UserError
from sst_jax.methods.fill.config import PairedFillConfig
from sst_jax.nn.classifier import Params
from sst_jax.pretrained.hub import get_revision, load_pretrained
from sst_jax.pretrained.model import Pretrained
from sst_jax.store.identity import StageSpec
from sst_jax.training.task import TrainingTask
from sst_jax.training.warm_start import NO_WARM_START, WarmStart

_RATE_FACTORS = {"encoder": 0.2, "tokens": 0.5}
"""Multiply the learning rate, which has to be high for the new decoder."""
_SHAPE_FIELDS = "width", "heads", "feed_forward", "norm", "activation"


@dataclasses.dataclass(frozen=True)
class PretrainedEncoder:
    """Its model is loaded only if a stage has to be trained."""

    settings: PairedFillConfig
    tokenizer: Tokenizer

    @functools.cached_property
    def _model(self) -> Pretrained:
        blocks = self.settings.model
        try:
            model = load_pretrained(self.settings.encoder, blocks.encoder_layers)
        except UserError as error:
            raise UserError(
                f"paired.encoder: {error}. Another name needs a new directory"
            ) from error
        if model.network.causal:
            raise UserError(f"paired.encoder: {self.settings.encoder} is not an encoder")
        expected = {name: getattr(model.network.config, name) for name in _SHAPE_FIELDS}
        if flags := [
            f"--paired.model.{k.replace('_', '-')} {v}"
            for k, v in expected.items()
            if v != getattr(blocks, k)
        ]:
            raise UserError(
                f"paired.encoder: {self.settings.encoder} has another shape than paired.model; "
                f"give {' '.join(flags)}, in a new directory"
            )
        return model

    @functools.cached_property
    def _vectors(self) -> NDArray[np.float32]:
        """For each of the run's tokens, the mean embedding of the model's pieces that spell it."""
        model = self._model
        table, vocabulary = np.asarray(model.params["tokens"]), model.tokenizer.get_vocab()
        texts = [piece.decode(errors="ignore") for piece in self.tokenizer.pieces]
        rows = [
            [vocabulary[f"##{text}"]] if text.isalpha() and f"##{text}" in vocabulary else ids[1:-1]
            for text, ids in zip(texts, model.encode(texts), strict=True)
        ]
        rows[END] = list(model.special_ids[1:])
        return np.stack([table[ids or model.special_ids[:1]].mean(axis=0) for ids in rows])

    def _init_editor(self, params: Params) -> Params:
        """Fold the model's embedding norm into the tables, with one variance for all positions."""
        source, vectors = jax.device_get(self._model.params), self._vectors
        (pointer_count, width), norm = params["positions"].shape, source["embedding_norm"]
        if len(source["positions"]) <= pointer_count:
            raise UserError("paired.encoder has too few positions; lower tokenizer.max_tokens")
        positions = source["positions"][1 : pointer_count + 1]  # The editor has no start token.
        deviations = np.sqrt(vectors.var(axis=1, keepdims=True) + positions.var())
        vectors, positions = (x - x.mean(axis=1, keepdims=True) for x in (vectors, positions))
        vectors = norm["scale"] * vectors / deviations
        # The encoder adds both a position's embedding and its pointer's.
        positions = (norm["scale"] * positions / np.median(deviations) + norm["bias"]) / 2
        tokens = np.concatenate([vectors, positions]) / width**0.5
        return params | {"tokens": tokens, "positions": positions, "encoder": source["stack"]}

    def _init_table(self, params: Params) -> Params:
        """A narrower model gets the principal components, at the scale of its random table."""
        table, vectors = np.array(params["tokens"]), self._vectors[SPECIALS:]
        vectors = vectors - vectors.mean(axis=0)
        components = np.linalg.eigh(vectors.T @ vectors).eigenvectors[:, -table.shape[1] :]
        vectors = vectors @ components
        table[SPECIALS:, : vectors.shape[1]] = vectors * table.std() / vectors.std()
        return params | {"tokens": table}

    def _start_editor(self, task: TrainingTask) -> TrainingTask:
        def scale_updates(updates: Params, _params: Params) -> Params:
            return updates | {
                name: optax.tree.scale(factor, updates[name])
                for name, factor in _RATE_FACTORS.items()
            }

        return dataclasses.replace(
            task,
            init_fn=lambda: self._init_editor(task.init_fn()),
            update_transform=optax.stateless(scale_updates),
        )

    def _start_table(self, task: TrainingTask) -> TrainingTask:
        return dataclasses.replace(task, init_fn=lambda: self._init_table(task.init_fn()))

    def make_warm_starts(self) -> tuple[WarmStart, WarmStart]:
        """Return that of the editor, and that of the classifier and the tagger."""
        if not (name := self.settings.encoder):
            return NO_WARM_START, NO_WARM_START
        spec = StageSpec({"paired.encoder": name}, external=get_revision(name))
        return WarmStart(spec, self._start_editor), WarmStart(spec, self._start_table)
