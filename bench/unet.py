"""Our `unet` beside the same network in PyTorch: the forward pass, and a step of training."""

import argparse
import tempfile
from pathlib import Path

import jax
import numpy as np
from datasets import hardware, run, verdict
from peers import best_seconds

from jaxcell import TrainingConfig, nets
from jaxcell.training.patches import Batch
from jaxcell.training.trainer import Trainer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers-python", required=True, help="a Python with PyTorch")
    args = parser.parse_args()
    volume = np.random.default_rng(0).random((1, 64, 128, 128), np.float32)
    patches = volume[0, :32, :32].reshape(4, 32, 32, 32)
    batch = Batch(
        patches, np.ones_like(patches), patches, np.ones_like(patches), np.zeros((4, 0, 2))
    )
    network = nets.PublishedUNet(3)
    trainer = Trainer(network, TrainingConfig(optimiser="sgd", precision="full"))
    state, forward = [trainer.first_state(0, None)], jax.jit(network.apply)

    def step():
        state[0], loss = trainer.take_step(state[0], batch, np.zeros(2, np.uint32), 0.01)
        float(loss)

    def predict():
        forward(state[0][0], volume).block_until_ready()

    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        np.save(saved := Path(scratch, "volume.npy"), volume[0])
        peer = args.peers_python, Path(__file__).with_name("peers.py")
        for name, call, voxels in ("unet", predict, volume.size), ("unet_step", step, patches.size):
            ours = voxels / best_seconds(call, 6) / 1e6
            theirs = float(run(*peer, name, saved, "--voxel-size", 1, 1, 1, "--diameter", 5)[0])
            rates = f"{ours:.2f} against {theirs:.2f} Mvoxel/s"
            print(f"{name}: {rates}, {ours / theirs:.2f}x ({verdict(ours / theirs, 1)})")


if __name__ == "__main__":
    main()
