import jax
import numpy as np
import pytest
from flax import linen as nn
from scipy import special
from test_nets import normal

from jaxcell import nets
from jaxcell.nets import attention, mixture
from jaxcell.training.config import TrainingConfig
from jaxcell.training.design import design_network

MASK = np.ones((2, 2, 3, 4, 1), "f4")
MASK[1, :, 2:] = 0


def parameters(arch, **keys):
    _, config = design_network(TrainingConfig(arch, **keys), (1, 1, 1), 5)
    network = nets.build_network(config, 3)
    return jax.eval_shape(lambda: nets.init_variables(network, 0))


def kernels(variables):
    return [leaf.shape for leaf in jax.tree.leaves(variables["params"]) if leaf.ndim == 5]


def run(module, *inputs):
    """Its output and its parameters, which are all random."""
    shapes = jax.eval_shape(module.init, jax.random.key(0), *inputs)
    rng = np.random.default_rng(0)
    variables = jax.tree.map(lambda leaf: rng.normal(0, 0.5, leaf.shape).astype("f4"), shapes)
    with jax.default_matmul_precision("highest"):
        return jax.jit(module.apply)(variables, *inputs), variables["params"]


def linear(x, layer):
    return x @ layer["kernel"] + layer["bias"]


def test_the_networks_have_the_published_sizes():
    count = nets.count_parameters
    assert round(count(parameters("unet")) / 1e6, 2) == 2.64
    assert round(count(parameters("unet", kernel=(3, 5, 5))) / 1e6, 2) == 7.34
    residual = parameters("resunet", width=16)
    assert round(count(residual) / 1e6) == 18
    # The layers are the head, and all that are not 1 x 1 x 1 shortcuts.
    assert sum(shape[0] > 1 or shape[-1] == 1 for shape in kernels(residual)) == 52
    experts = {"params": parameters("mixture", width=32)["params"]["expert"]}
    assert count(experts) == 5 * count(parameters("unet", width=32))


def test_attention_adds_what_its_formulas_need():
    blocks, plain = [16, 32, 64, 128, 256, 128, 64, 32, 16], 2_643_153
    extra = {
        "se-unet": sum(c * c + c // 2 + c for c in blocks),
        "eca-unet": sum(3 if c <= 64 else 5 for c in blocks),
        "attention-unet": sum(3 * (c * c + c) for c in blocks[:4]),
    }
    assert {arch: nets.count_parameters(parameters(arch)) - plain for arch in extra} == extra


def test_squeeze_and_excite_agrees_with_numpy():
    x = normal(2, 2, 3, 4, 6)
    output, params = run(attention.SqueezeExcite(), x, MASK)
    for image, mask, ours in zip(x, MASK, output, strict=True):
        hidden = np.maximum(linear(image[mask[..., 0] > 0].mean(0), params["squeeze"]), 0)
        gains = special.expit(linear(hidden, params["excite"]))
        np.testing.assert_allclose(ours, image * gains, atol=1e-5)


@pytest.mark.parametrize(("channels", "size"), [(16, 3), (128, 5)])
def test_efficient_channel_attention_agrees_with_numpy(channels, size):
    x = normal(2, 2, 3, 4, channels)
    output, params = run(attention.EfficientChannelAttention(), x, MASK)
    assert params["taps"].shape == (size,)
    for image, mask, ours in zip(x, MASK, output, strict=True):
        mixed = np.correlate(image[mask[..., 0] > 0].mean(0), params["taps"], "same")
        np.testing.assert_allclose(ours, image * special.expit(mixed), atol=1e-5)


def test_attention_on_a_skip_agrees_with_numpy():
    skips = normal(2, 2, 3, 4, 5)
    decoded = np.roll(skips, 7) ** 2
    output, params = run(attention.SkipAttention(), skips, decoded, MASK)
    for i, mask in enumerate(MASK[..., 0] > 0):
        f, g = skips[i][mask], decoded[i][mask]
        q, k, v = linear(g, params["query"]), linear(f, params["key"]), linear(f, params["value"])
        expected = f + v @ special.softmax(q.T @ k / len(f), axis=1)
        np.testing.assert_allclose(np.asarray(output[i])[mask], expected, atol=1e-4)


@pytest.mark.parametrize("top", [1, 2, 5])
def test_the_losses_of_the_mixture_agree_with_numpy(top):
    gates, errors = special.softmax(normal(7, 5), axis=1), np.abs(normal(5, 7)).T
    kept = gates * (gates >= np.sort(gates)[:, [-top]])
    expected = -np.log((kept * np.exp(-errors / 2)).sum(axis=1)).mean()
    assert mixture.mixture_loss(gates, errors, top) == pytest.approx(expected, 1e-5)
    totals = gates.sum(axis=0)
    importance = (totals.std() / totals.mean()) ** 2
    assert mixture.importance_loss(gates) == pytest.approx(importance, 1e-4)
    shares = np.bincount(gates.argmax(axis=1), minlength=5) / 7
    assert mixture.load_loss(gates) == pytest.approx(5 * np.sum(shares * gates.mean(0)), 1e-3)


def test_a_top_1_gate_has_a_gradient():
    loss = jax.grad(lambda logits: mixture.mixture_loss(nn.softmax(logits), normal(3, 4) ** 2, 1))
    assert np.abs(loss(normal(3, 4))).min() > 1e-3


@pytest.mark.parametrize("top", [1, 2])
def test_a_mixture_predicts_with_its_chosen_experts_alone(top):
    module, images = nets.Mixture(nets.PublishedUNet(2, 2), 4, top), normal(1, 8, 8)
    variables = jax.device_get(jax.jit(module.init)(jax.random.key(0), images))
    every = jax.jit(lambda v: module.apply(v, images, None, False, method="all_experts"))
    (gates,), logits = jax.device_get(every(variables))
    chosen = np.argsort(-gates)[:top]
    expected = np.average(special.expit(logits[chosen]), 0, gates[chosen])
    # An expert that ran would spread these, even under a weight of zero.
    head = np.where(np.isin(range(4), chosen), variables["params"]["expert"]["head_bias"], np.nan)
    variables["params"]["expert"]["head_bias"] = head
    predicted = special.expit(jax.jit(module.apply)(variables, images))
    np.testing.assert_allclose(predicted, expected, atol=1e-4)


def test_the_gate_is_noisy_in_training_alone():
    gate, images = mixture.Gate(3), normal(4, 8, 8)
    variables = jax.jit(gate.init, static_argnums=3)(jax.random.key(0), images, None, False)

    def weights(train, seed):
        rngs = {"noise": jax.random.key(seed)}
        return gate.apply(variables, images, None, train, rngs=rngs, mutable="batch_stats")[0]

    weights = jax.jit(weights, static_argnums=0)
    assert np.array_equal(weights(False, 1), weights(False, 2))
    assert not np.allclose(weights(True, 1), weights(True, 2), atol=0.01)


def test_windows_lie_on_a_grid_from_the_origin():
    class Mean(nn.Module):
        def __call__(self, images, inside):
            return 0 * images + (images * inside).sum() / inside.sum()

    image = normal(12, 8)
    pooled = nets.Windowed(Mean(), (8, 8), (1, 2)).apply({}, image[None])[0]
    for y, x in np.ndindex(image.shape):
        top, left = 6 * (max(y - 1, 0) // 6), 4 * (max(x - 2, 0) // 4)
        assert pooled[y, x] == pytest.approx(image[top : top + 8, left : left + 8].mean(), abs=1e-5)
