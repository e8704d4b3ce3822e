"""A network as a user would write it. It pools over its input and has dropout and batch norm."""

from flax import linen as nn


class Tiny(nn.Module):
    widths: tuple[int, ...] = (8, 8)

    @nn.compact
    def __call__(self, x, train):
        x = x - x.mean(keepdims=True, axis=(1, 2))
        for width in self.widths:
            x = nn.relu(nn.BatchNorm(not train, momentum=0.9)(nn.Conv(width, (3, 3))(x)))
        return nn.Conv(1, (1, 1))(nn.Dropout(0.05, deterministic=not train)(x)) - 3
