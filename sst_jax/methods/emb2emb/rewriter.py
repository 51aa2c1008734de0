"""Rewriting with Emb2Emb."""

from pathlib import Path

from flax import struct
from jaxtyping import Array, Float, Int

from sst_jax.methods.emb2emb.config import Emb2EmbConfig
from sst_jax.methods.emb2emb.mapping import Moments, OffsetNet
from sst_jax.methods.latent.rewriter import Edited, LatentRewriter
from sst_jax.methods.latent.stored import STAGE, load_autoencoder
from sst_jax.methods.rewriting import TokenAdapter, load_scorer
from sst_jax.nn.autoencoder import Latent
from sst_jax.nn.classifier import Params
from sst_jax.store.loaded import LoadedRun


@struct.dataclass
class Offset:
    """An `Edit`: z + strength * offset(z). Strength 1 is the mapping as it was trained."""

    module: OffsetNet = struct.field(pytree_node=False)
    params: Params
    """The mapping stage's."""

    def __call__(
        self, latent: Latent, target: Int[Array, " batch"], strengths: Float[Array, " strengths"]
    ) -> Edited:
        mapping = self.module.bind({"params": self.params["mapping"]})
        offset = mapping(latent, target, Moments(**self.params["moments"]))
        return latent[:, None] + strengths[:, None] * offset[:, None]


def build_offset_net(config: Emb2EmbConfig, size: int, styles: int) -> OffsetNet:
    return OffsetNet(size, config.mapping.hidden, styles, config.modified.batch_norm)


def list_stages(_run: Path, _config: Emb2EmbConfig) -> tuple[str, ...]:
    return "classifier", STAGE, "mapping"


def load_rewriter(run: LoadedRun, config: Emb2EmbConfig) -> TokenAdapter:
    autoencoder = load_autoencoder(run.get_stage_directory(STAGE), run.load_params(STAGE))
    module = build_offset_net(config, autoencoder.shape.size, len(run.record.styles))
    edit, scorer = Offset(module, run.load_params("mapping")), load_scorer(run, config)
    rewriter = LatentRewriter(run.processor.tokenizer, scorer, autoencoder, lambda _: edit)
    return TokenAdapter(run, config, rewriter, autoencoder.shape.build_module())
