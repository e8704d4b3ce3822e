"""Time one peer on one volume and print its rate in Mvoxel/s.

Runs in the peers' own environment (see requirements.txt), so it imports nothing from jaxcell.
Each peer gets a volume that is already in memory and a warm-up, and its best run counts.
"""

import argparse
import tempfile
import time
from functools import partial

import numpy as np


def best_seconds(call, repeats):
    seconds = []
    for _ in range(repeats):
        start = time.perf_counter()
        call()
        seconds.append(time.perf_counter() - start)
    return min(seconds)


def torch_unet():
    """BCFind-v2's `unet` with 16 filters."""
    import torch
    from torch import nn

    def block(layer):
        return nn.Sequential(layer, nn.BatchNorm3d(layer.out_channels), nn.ReLU(inplace=True))

    class UNet(nn.Module):
        def __init__(self, f=16):
            super().__init__()
            down = [(1, f, 1), (f, 2 * f, 2), (2 * f, 4 * f, 2), (4 * f, 8 * f, 1)]
            down.append((8 * f, 16 * f, 1))
            up = [(16 * f, 8 * f, 1), (16 * f, 4 * f, 1), (8 * f, 2 * f, 2), (4 * f, f, 2)]
            self.down = nn.ModuleList(block(nn.Conv3d(i, o, 3, s, 1)) for i, o, s in down)
            self.up = nn.ModuleList(
                block(nn.ConvTranspose3d(i, o, 3, s, 1, s - 1)) for i, o, s in up
            )
            self.head = nn.Conv3d(2 * f, 1, 3, 1, 1)

        def forward(self, x):
            skips = []
            for layer in self.down:
                x = layer(x)
                skips.append(x)
            for layer, skip in zip(self.up, skips[-2::-1], strict=True):
                x = torch.cat([layer(x), skip], 1)
            return torch.sigmoid(self.head(x))

    return UNet().eval()


def published_unet(volume, args):
    """The forward pass alone, in its faster memory layout."""
    import torch

    tile = torch.from_numpy(np.resize(volume, (64, 128, 128)))[None, None]
    seconds = []
    for layout in (torch.contiguous_format, torch.channels_last_3d):
        net, x = torch_unet().to(memory_format=layout), tile.to(memory_format=layout)
        with torch.inference_mode():
            seconds.append(best_seconds(lambda net=net, x=x: net(x), 4))
    return tile.numel() / min(seconds)


def published_unet_step(volume, args):
    """A step of SGD with Nesterov momentum on four patches of 32³."""
    import torch

    patches = torch.from_numpy(volume[:32, :32, :128].reshape(4, 1, 32, 32, 32).clip(0, 1))

    def step(net, x, optimiser):
        optimiser.zero_grad()
        torch.nn.functional.binary_cross_entropy(net(x), x).backward()
        optimiser.step()

    seconds = []
    for layout in (torch.contiguous_format, torch.channels_last_3d):
        net, x = torch_unet().train().to(memory_format=layout), patches.to(memory_format=layout)
        optimiser = torch.optim.SGD(net.parameters(), 0.01, 0.9, nesterov=True)
        seconds.append(best_seconds(partial(step, net, x, optimiser), 6))
    return patches.numel() / min(seconds)


def published_unet_on_gpu(volume, args):
    """From host memory to a list of peaks, with a three-scale DoG in CuPy and no halo."""
    import cupy
    import torch
    from cupyx.scipy import ndimage

    torch.backends.cudnn.benchmark = True
    tile = torch.from_numpy(volume[:128, :512, :512].copy())[None, None]
    sigma = args.diameter / 2 / np.sqrt(3) / np.array(args.voxel_size)

    def detect(net):
        with torch.inference_mode():
            centres = cupy.from_dlpack(net(tile.cuda())[0, 0].contiguous())
        blurred = [ndimage.gaussian_filter(centres, sigma * 1.4**i) for i in range(-1, 3)]
        response = -cupy.diff(cupy.stack(blurred), axis=0)
        return cupy.argwhere(
            (response == ndimage.maximum_filter(response, 3)) & (response > 0.05)
        ).get()

    layouts = (torch.contiguous_format, torch.channels_last_3d)
    nets = (torch_unet().cuda().to(memory_format=layout) for layout in layouts)
    return tile.numel() / min(best_seconds(lambda net=net: detect(net), 3) for net in nets)


def blob_dog(volume, args):
    """scikit-image at the three scales of `--model none`, with a threshold that keeps few blobs."""
    from skimage.feature import blob_dog

    volume = np.ascontiguousarray(volume[:128, :256, :256])
    sigma = args.diameter / 2 / np.sqrt(3) / np.array(args.voxel_size)
    options = {"min_sigma": sigma / 1.4, "max_sigma": sigma * 1.41, "sigma_ratio": 1.4}
    return volume.size / best_seconds(lambda: blob_dog(volume, threshold=0.2, **options), 2)


def stardist(volume, args):
    """`predict_instances` with untrained weights and so no objects to suppress or draw.

    A trained model runs the same network and then has that work to do: this is its upper bound.
    """
    from stardist import Rays_GoldenSpiral
    from stardist.models import Config3D, StarDist3D

    anisotropy = tuple(np.array(args.voxel_size) / min(args.voxel_size))
    grid = tuple(1 if a > 1.5 else 2 for a in anisotropy)  # the rule in StarDist's 3D example
    config = Config3D(
        rays=Rays_GoldenSpiral(96, anisotropy=anisotropy), grid=grid, anisotropy=anisotropy
    )
    with tempfile.TemporaryDirectory() as folder:
        model = StarDist3D(config, name="peer", basedir=folder)
        tile = volume[:64, :256, :256]
        return tile.size / best_seconds(lambda: model.predict_instances(tile, prob_thresh=0.999), 3)


def stardist_2d(image, args):
    """`predict_instances` on one plane, likewise without objects, on its faster grid of 2."""
    from stardist.models import Config2D, StarDist2D

    with tempfile.TemporaryDirectory() as folder:
        image = image.reshape(*image.shape[:2], -1)
        model = StarDist2D(
            Config2D(n_channel_in=image.shape[2], grid=(2, 2)), name="peer", basedir=folder
        )
        tile = image[:1024, :1024]
        seconds = best_seconds(lambda: model.predict_instances(tile, prob_thresh=0.999), 4)
    return tile[..., 0].size / seconds


PEERS = {
    "unet": published_unet,
    "unet_step": published_unet_step,
    "unet_gpu": published_unet_on_gpu,
    "blob_dog": blob_dog,
    "stardist": stardist,
    "stardist_2d": stardist_2d,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("volume", help="a .npy file, z y x")
    parser.add_argument("--voxel-size", type=float, nargs="+", required=True)
    parser.add_argument("--diameter", type=float, required=True)
    args = parser.parse_args()
    volume = np.load(args.volume).astype(np.float32)
    low, high = np.percentile(volume, [1, 99.8])
    print(PEERS[args.peer](((volume - low) / (high - low)).astype(np.float32), args) / 1e6)
