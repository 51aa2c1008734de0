"""REINFORCE, for any reward of the sampled tokens."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.lax import stop_gradient

from sst_jax.errors import UserError
from sst_jax.losses.rollout import Rollout, SentenceValues
from sst_jax.nn import PAD

_MAX_RATIO = 3.0


def check_relaxation(relaxation: str) -> None:
    if relaxation == "softmax":
        raise UserError(
            "a policy gradient needs random samples, and style_loss.relaxation is 'softmax', "
            "which has no noise; set it to another, such as 'straight-through'"
        )


class PolicyGradient(nn.Module):
    """Maximizes the expectation of `compute_reward`, which a subclass defines.

        gradient = -min(ratio, 3) (reward - baseline) grad sum_t log_probs[t]
        ratio = exp(sum_t log_probs[t] - sample_log_probs[t])

    `ratio` corrects for samples from older parameters. With several samples of a sentence, the
    baseline is the mean reward of the others. With one, it is a linear function of the source,
    which `auxiliary_loss`, its squared error, trains. Neither depends on the other sentences of a
    batch. The loss has shape (batch,), and its value is minus the reward.

    References:
        Luo et al., A Dual Reinforcement Learning Framework for Unsupervised Text Style Transfer,
        IJCAI 2019.
        Kool et al., Buy 4 REINFORCE Samples, Get a Baseline for Free!, ICLR workshop 2019.
    """

    def compute_reward(self, rollout: Rollout) -> SentenceValues:
        """Return rewards of shape (batch,). They need not be differentiable."""
        raise NotImplementedError

    @nn.compact
    def __call__(self, rollout: Rollout) -> SentenceValues | tuple[SentenceValues, SentenceValues]:
        check_relaxation(rollout.relaxation)
        reward = stop_gradient(self.compute_reward(rollout)).astype(jnp.float32)
        if reward.shape != rollout.target.shape:
            raise UserError(
                f"{type(self).__name__}.compute_reward returns shape {reward.shape}; expected "
                f"one number a sentence, {rollout.target.shape}"
            )
        advantage = reward - self._compute_baseline(rollout, reward)
        log_prob, sample_log_prob = (
            jnp.where(rollout.mask, x, 0).sum(axis=1)
            for x in (rollout.log_probs, rollout.sample_log_probs)
        )
        scale = stop_gradient(advantage * jnp.exp(log_prob - sample_log_prob).clip(max=_MAX_RATIO))
        loss = -reward - scale * (log_prob - stop_gradient(log_prob))
        return loss if rollout.sample_count > 1 else (loss, advantage**2)

    @nn.nowrap
    def _compute_baseline(self, rollout: Rollout, reward: SentenceValues) -> SentenceValues:
        if (count := rollout.sample_count) > 1:
            groups = reward.reshape(-1, count)
            return ((groups.sum(axis=1, keepdims=True) - groups) / (count - 1)).ravel()
        length = (rollout.source_tokens != PAD).sum(axis=1, keepdims=True)
        target = jax.nn.one_hot(rollout.target, rollout.generator.style_count)
        features = jnp.hstack([rollout.original.sum(axis=1) / length, target, 1 / length])
        return nn.Dense(1, kernel_init=nn.initializers.zeros, name="baseline")(features)[:, 0]
