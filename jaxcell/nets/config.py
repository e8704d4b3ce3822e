"""The architectures, and the sizes that a model's card records of one."""

from dataclasses import dataclass

from jaxcell._core import Shape, one_of

BCFIND = ("unet", "resunet", "se-unet", "eca-unet", "attention-unet", "mixture")
SECTIONS = ("multiscale-fcrn", "multiscale-cnn", "fcrn", "unet++", "classic-unet")
ARCHITECTURES = ("compact", *BCFIND, *SECTIONS)
# Stands for the architecture where it is a user's module.
CUSTOM = "own"


@dataclass(frozen=True)
class NetworkConfig:
    """An architecture and those of the sizes that it has; docs/formats.md describes them."""

    arch: str
    widths: Shape
    stride: Shape = ()
    blocks: Shape = ()
    kernel: Shape = ()
    window: Shape = ()
    margin: Shape = ()
    experts: int = 0
    top_experts: int = 0
    module: str = ""
    fields: str = ""
    inputs: int = 1
    markers: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        one_of(self.arch, (*ARCHITECTURES, CUSTOM), "arch")
