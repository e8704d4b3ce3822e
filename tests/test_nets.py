from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import signal

from jaxcell import nets
from jaxcell._core import Box
from jaxcell.nets import convolution
from jaxcell.nets.layers import convolve_padded, convolve_transposed

LAYOUT = ("NDHWC", "DHWIO", "NDHWC")
NETWORKS = {
    "compact-2d": nets.CompactUNet((2, 3), (8, 12), (1, 2, 1)),
    "compact-2d-deep": nets.CompactUNet((2, 2), (6, 8, 8), (1, 1, 2, 1, 1)),
    "compact-flat": nets.CompactUNet((1, 2, 2), (4, 8), (0, 2, 1), kernel=(1, 3, 3)),
    "compact-3d": nets.CompactUNet((1, 2, 2), (8, 12), (1, 2, 1)),
    "unet-2d": nets.PublishedUNet(2, filters=4),
    "unet-wide-kernel": nets.PublishedUNet(2, 2, (3, 5)),
    "windowed": nets.Windowed(nets.PublishedUNet(2, 4, attention="se"), (16, 20), (2, 3)),
}


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape).astype("f4")


@pytest.fixture(params=NETWORKS)
def network(request):
    return NETWORKS[request.param]


@cache
def variables_of(network, inputs=1):
    """Drawn here, which compiles nothing, and gives the biases values too."""
    rng = np.random.default_rng(0)

    def drawn(path, like):
        if like.ndim > 1:
            return rng.normal(0, np.prod(like.shape[:-1]) ** -0.5, like.shape).astype("f4")
        is_factor = path[-1].key in ("scale", "var")
        return rng.normal(is_factor, 0.1, like.shape).astype("f4")

    shapes = jax.eval_shape(lambda: nets.init_variables(network, 0, inputs))
    return jax.tree.map_with_path(drawn, shapes)


def predictor(network):
    variables = variables_of(network)

    @jax.jit
    def predict(image, inside=None):
        with jax.default_matmul_precision("highest"):
            return network.apply(variables, image[None], inside)[0]

    return predict


def test_convolution_agrees_with_scipy():
    x, kernel = normal(1, 5, 6, 7, 2), normal(3, 3, 3, 2, 1)
    padded = np.pad(x[0], [(0, 0), (1, 1), (1, 1), (0, 0)])
    expected = signal.correlate(padded, kernel[..., 0], "valid")
    with jax.default_matmul_precision("highest"):
        np.testing.assert_allclose(convolution.convolve(x, kernel)[0], expected, atol=1e-4)


@pytest.mark.parametrize("size", [(3, 3, 3), (1, 3, 3), (3, 1, 1)])
@pytest.mark.parametrize("stride", [(1, 1, 1), (2, 2, 2)])
def test_convolution_and_its_gradients_agree_with_the_native_3d_one(size, stride):
    def native(x, kernel, stride):
        padding = [(0, 0), *[(k // 2, k // 2) for k in size[1:]]]
        return lax.conv_general_dilated(x, kernel, stride, padding, dimension_numbers=LAYOUT)

    def run(convolve):
        loss = jax.value_and_grad(lambda x, k: jnp.sin(convolve(x, k, stride)).sum(), (0, 1))
        with jax.default_matmul_precision("highest"):
            return jax.tree.leaves(jax.jit(loss)(normal(2, 6, 8, 7, 3), normal(*size, 3, 5) / 5))

    for ours, theirs in zip(run(convolution.convolve), run(native), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("size", [(3, 3, 3), (3, 5, 5), (5, 3, 7)])
def test_transposed_convolution_agrees_with_inserting_zeros(size):
    x, kernel = normal(1, 3, 4, 5, 2), normal(*size, 2, 3)
    padding = [(n // 2, n // 2 + 1) for n in size]
    with jax.default_matmul_precision("highest"):
        expected = lax.conv_general_dilated(x, kernel, (1, 1, 1), padding, (2, 2, 2), None, LAYOUT)
        ours = jax.jit(convolve_transposed, static_argnums=2)(x, kernel, (2, 2, 2))
    np.testing.assert_allclose(ours, expected, atol=1e-4)


@pytest.mark.parametrize("channels", [(3, 1), (64, 64)], ids=["one channel", "Winograd"])
def test_each_form_of_the_padded_convolution_agrees_with_the_native_one(channels):
    x, kernel = normal(2, 9, 4, 6, channels[0]), normal(3, 3, 5, *channels) / 10
    with jax.default_matmul_precision("highest"):
        expected = lax.conv_general_dilated(x, kernel, (1, 1, 1), "SAME", dimension_numbers=LAYOUT)
        np.testing.assert_allclose(jax.jit(convolve_padded)(x, kernel), expected, atol=2e-4)


def test_an_aligned_block_differs_from_the_whole_only_within_the_reach(network):
    predict, multiple, reach = predictor(network), np.array(network.multiple), network.reach
    image = 30 * normal(*(2 * (reach // multiple + 3) * multiple).tolist())
    block = Box.whole(image.shape).grown(-multiple)
    difference = np.abs(predict(image[block.slices]) - predict(image)[block.slices])
    inner = Box.whole(block.shape).grown(np.negative(reach))
    assert difference[inner.slices].max() < 1e-4 < difference[inner.grown(multiple).slices].max()


def test_padding_outside_the_image_changes_nothing(network):
    predict, multiple = predictor(network), np.array(network.multiple)
    image, part = normal(*(6 * multiple).tolist()), tuple(map(slice, 4 * multiple))
    inside = np.zeros(image.shape, bool)
    inside[part] = True
    np.testing.assert_allclose(predict(image, inside[None])[part], predict(image[part]), atol=1e-4)


@pytest.mark.parametrize(
    ("network", "shape"),
    [
        (NETWORKS["compact-3d"], (44, 16, 20)),
        (NETWORKS["compact-flat"], (44, 16, 20)),
        (NETWORKS["compact-flat"], (6, 28, 20)),
        (NETWORKS["compact-2d"], (28, 42)),
        (nets.PublishedUNet(3, 2), (44, 16, 20)),
    ],
)
def test_the_ways_of_large_images_change_nothing(monkeypatch, network, shape):
    image = normal(*shape)
    at_once = predictor(network)(image)
    monkeypatch.setattr(convolution, "STREAMED_ABOVE", 0)
    monkeypatch.setattr(nets.compact, "LARGE_ABOVE", {2: 0, 3: 0})
    np.testing.assert_allclose(predictor(network)(image), at_once, atol=1e-5)


def test_wanted_planes_are_those_of_the_whole_and_far_ones_are_not_computed(monkeypatch):
    network, image = NETWORKS["compact-3d"], normal(60, 12, 16)
    whole = predictor(network)(image)
    monkeypatch.setattr(nets.compact, "LARGE_ABOVE", {3: 0})
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    apply = partial(network.apply, variables_of(network), image[None], method="with_markers")
    some = jax.jit(lambda wanted: apply(wanted=wanted)[0][0])
    for start, stop in (0, 1), (20, 25), (21, 24), (59, 60):
        with jax.default_matmul_precision("highest"):
            part = some((start, stop))
        np.testing.assert_allclose(part[start:stop], whole[start:stop], atol=1e-5)
        far = np.r_[: max(start - 20, 0), stop + 2 : len(image)]
        np.testing.assert_array_equal(part[far], image[far])


@pytest.mark.parametrize("stride", [(1, 2, 2), (2, 2, 2)])
def test_slabs_agree_with_the_whole_in_padding_channels_and_markers(monkeypatch, stride):
    network = nets.CompactUNet(stride, (4, 8), (1, 2, 1), markers=2)
    variables = variables_of(network, 2)
    images, inside = normal(1, 40, 12, 16, 2), np.zeros((1, 40, 12, 16), bool)
    inside[:, :33, :9, :14] = True

    def predict():
        with jax.default_matmul_precision("highest"):
            return jax.jit(partial(network.apply, method="with_markers"))(variables, images, inside)

    whole = predict()
    monkeypatch.setattr(nets.compact, "LARGE_ABOVE", {3: 0})
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")
    assert network.streams_through(inside.shape[1:])
    for ours, theirs in zip(predict(), whole, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)
