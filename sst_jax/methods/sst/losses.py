"""The generator's loss: reconstruction, and the terms of the style loss (Lee 2020, section 3.5)."""

import jax

from sst_jax.methods.style_loss import rollouts
from sst_jax.methods.style_loss.loss import StyleLossFn
from sst_jax.methods.style_loss.rollouts import Batch
from sst_jax.nn.classifier import Params
from sst_jax.nn.rng import PerExampleRng
from sst_jax.training.pairs import compute_reconstruction_loss
from sst_jax.training.task import LossTerms, StepContext


class SstLoss(StyleLossFn):
    """The generator's `loss_fn`."""

    def __call__(self, params: Params, batch: Batch, context: StepContext) -> LossTerms:
        generator = self.bind_generator(params, context.frozen)
        rng = PerExampleRng.for_examples(context.key, batch.example)
        encoder_rng, decoder_rng = map(
            rng.fold_in, (rollouts.ENCODER_STREAM, rollouts.DECODER_STREAM)
        )
        memory = generator.encode(batch.source, encoder_rng, batch.capacity.source)
        # Equation 6: -log p(sentence | kept tokens, source style), per token.
        source_style = jax.nn.one_hot(batch.style, generator.style_count)
        reconstruction = compute_reconstruction_loss(
            generator, memory, source_style, batch.target, decoder_rng, batch.capacity
        )
        if not self.terms:
            return {"loss": reconstruction}
        inputs = rollouts.select_rollout_inputs(
            batch, memory, rng, generator.style_count, self.config
        )
        return {"reconstruction": reconstruction, **self.compute_terms(params, inputs, context)}
