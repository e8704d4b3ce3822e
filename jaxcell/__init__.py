"""Find every cell in a microscope image of any size."""

import lazy_loader

# Imported on first use, so that the command's help and `evaluate` do not wait for JAX.
__getattr__, __dir__, _exported = lazy_loader.attach_stub(__name__, __file__)
# A star import leaves the built-in filter and map alone.
__all__ = [name for name in _exported if name not in ("filter", "map")]
