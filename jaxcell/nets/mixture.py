"""BCFind-v2's mixture of `unet` experts, with its gate and its losses."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import Array, lax

from jaxcell.nets.attention import pooled
from jaxcell.nets.convolution import Images, Inside, Logits, every, in_3d, map_shape, masked_planes
from jaxcell.nets.layers import convolve_padded, mean_of_maps
from jaxcell.nets.unet import Blocks, PublishedUNet

GATE_WIDTHS = (8, 16)


class Gate(Blocks):
    """Each expert's weight for each image: a softmax, with learned noise in training."""

    experts: int

    @nn.compact
    def __call__(self, images: Images, inside: Inside | None, train: bool) -> Array:
        (x, mask), ndim = masked_planes(images, inside), len(map_shape(images, inside)) - 1
        halve = in_3d((2,) * ndim)
        for level, width in enumerate(GATE_WIDTHS):
            kernel = self.kernel_for(f"encode{level}", (3,) * ndim, x, width)
            mask = every(mask, halve)
            x = nn.relu(convolve_padded(x, kernel, halve)) * mask
        # Centred features and no bias: the noise alone could balance a gate that has a favourite.
        summary = pooled(x, mask).astype(jnp.float32)
        centred = nn.BatchNorm(not train, momentum=0.98, use_bias=False, use_scale=False)(summary)
        logits = nn.Dense(self.experts, use_bias=False, name="head")(centred)
        spread = nn.softplus(nn.Dense(self.experts, use_bias=False, name="head_noise")(centred))
        if train:
            logits += spread * jax.random.normal(self.make_rng("noise"), logits.shape)
        return nn.softmax(logits)


class Mixture(nn.Module):
    """Called like `CompactUNet`, it runs only the `top` experts of each image.

    The experts' variables are stacked along a first axis.
    """

    expert: PublishedUNet
    experts: int = 5
    top: int = 1

    def setup(self) -> None:
        self.gate = Gate(self.experts)

    def weights(self, images: Images, inside: Inside | None = None, train: bool = False) -> Array:
        return self.gate(images, inside, train)

    def all_experts(
        self, images: Images, inside: Inside | None, train: bool
    ) -> tuple[Array, Array]:
        """For training: the gate's weights (batch, expert), and logits (expert, batch, *space)."""

        def run(expert: PublishedUNet, carry: None, _: None) -> tuple[None, Array]:
            return carry, expert(images, inside, train)

        stacked = {"variable_axes": {"params": 0, "batch_stats": 0}, "split_rngs": {"params": True}}
        _, logits = nn.scan(run, length=self.experts, **stacked)(self.expert, None, None)  # type: ignore[arg-type]
        return self.weights(images, inside, train), logits

    def __call__(self, images: Images, inside: Inside | None = None, train: bool = False) -> Logits:
        images, masks = jnp.asarray(images), jnp.ones_like(images)
        masks = masks if inside is None else jnp.asarray(inside)
        if self.is_initializing():
            return self.all_experts(images, inside, train)[1][0]
        expert, stacked = self.expert.unbind()
        weights, chosen = lax.top_k(self.weights(images, inside), self.top)

        def run(pair: tuple[Array, Array]) -> Array:
            image, index = pair
            variables = jax.tree.map(lambda leaf: jnp.asarray(leaf)[index], stacked)
            return expert.apply(variables, images[image][None], masks[image][None])[0]

        owners = jnp.repeat(jnp.arange(len(images)), self.top)
        logits = lax.map(run, (owners, chosen.ravel())).reshape(*chosen.shape, -1)
        return mean_of_maps(logits.swapaxes(0, 1), jnp.log(weights).T[..., None]).reshape(
            map_shape(images, inside)
        )


def mixture_loss(weights: Array, errors: Array, top: int) -> Array:
    """The batch's mean of -log Σ g exp(-error / 2) over the `top` experts; both (batch, expert).

    The weights are not normalised again after the cut, or a top-1 gate would have no gradient.

    >>> round(float(mixture_loss(jnp.array([[0.2, 0.8]]), jnp.array([[9.0, 1.0]]), 1)), 3)
    0.723
    """
    kept, chosen = lax.top_k(weights, top)
    return -nn.logsumexp(jnp.log(kept) - jnp.take_along_axis(errors, chosen, 1) / 2, 1).mean()


def importance_loss(weights: Array) -> Array:
    """(sd / mean)² of the experts' weights, summed over the batch."""
    totals = weights.sum(0)
    return totals.var() / totals.mean() ** 2


def load_loss(weights: Array) -> Array:
    """K Σ (share of inputs whose top expert is k) (mean weight of k): 1 when they are even."""
    count = weights.shape[1]
    return count * nn.one_hot(weights.argmax(1), count).mean(0) @ weights.mean(0)


BALANCE_LOSSES = {"importance": importance_loss, "load": load_loss}
