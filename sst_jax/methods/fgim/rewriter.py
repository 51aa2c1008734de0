"""Rewriting with FGIM."""

from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from sst_jax.methods.fgim.config import DescentConfig
from sst_jax.methods.latent.config import EditingConfig
from sst_jax.methods.latent.losses import LatentClassifier
from sst_jax.methods.latent.rewriter import Edit, Edited, LatentRewriter
from sst_jax.methods.latent.stored import CLASSIFIER_STAGE, STAGE, load_autoencoder
from sst_jax.methods.rewriting import TokenAdapter, load_scorer
from sst_jax.nn.autoencoder import Latent
from sst_jax.nn.classifier import Params
from sst_jax.store.loaded import LoadedRun
from sst_jax.store.record import read_record


@struct.dataclass
class Descent:
    """An `Edit`: Sun and Zhu's equation 3, for every sentence and strength at once."""

    classifier: LatentClassifier = struct.field(pytree_node=False)
    params: Params
    steps: int
    decay: float

    def __call__(
        self, latent: Latent, target: Int[Array, " batch"], strengths: Float[Array, " strengths"]
    ) -> Edited:
        def step(n: Array, vectors: Edited) -> Edited:
            length = strengths[:, None] * self.decay**n / total
            return vectors + length * self.classifier.compute_ascent_direction(
                self.params, vectors, target[:, None]
            )

        total = jax.lax.fori_loop(
            0, self.steps, lambda n, partial_sum: partial_sum + self.decay**n, 0.0
        )
        start = jnp.repeat(latent[:, None], len(strengths), axis=1)
        return jax.lax.fori_loop(0, self.steps, step, start)


def make_descent_factory(
    config: EditingConfig, styles: int, params: Params
) -> Callable[[DescentConfig], Edit]:
    classifier = LatentClassifier(config.latent_classifier, styles)
    return lambda options: Descent(classifier, params, options.steps, options.decay)


def list_stages(run: Path, config: EditingConfig) -> tuple[str, ...]:
    # An export does not record its `init_from`.
    is_inherited = config.init_from or CLASSIFIER_STAGE in read_record(run).stages
    return ("classifier", STAGE, CLASSIFIER_STAGE) if is_inherited else ("classifier", STAGE)


def load_rewriter(
    run: LoadedRun, config: EditingConfig, rewriter_class: type[LatentRewriter] = LatentRewriter
) -> TokenAdapter:
    autoencoder = load_autoencoder(run.get_stage_directory(STAGE), run.load_params(STAGE))
    if CLASSIFIER_STAGE in list_stages(run.directory, config):
        params = run.load_params(CLASSIFIER_STAGE)
    else:
        params = run.load_params(STAGE)["classifier"]
    make_edit = make_descent_factory(config, len(run.record.styles), params)
    rewriter = rewriter_class(
        run.processor.tokenizer, load_scorer(run, config), autoencoder, make_edit
    )
    return TokenAdapter(run, config, rewriter, autoencoder.shape.build_module())
