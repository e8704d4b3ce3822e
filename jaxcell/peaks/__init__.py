"""The blob detector's parts. All but `prune_overlaps` have static shapes and compose with `jit`."""

from jaxcell.peaks.maxima import Maxima, local_maxima, maximum_filter, window_maximum
from jaxcell.peaks.overlap import overlap_fraction, prune_overlaps
from jaxcell.peaks.profiles import Profiles, measure_profiles
from jaxcell.peaks.scale_space import blur, difference_of_gaussians, gaussian_sigmas, gaussian_taps

__all__ = [
    "Maxima",
    "Profiles",
    "blur",
    "difference_of_gaussians",
    "gaussian_sigmas",
    "gaussian_taps",
    "local_maxima",
    "maximum_filter",
    "measure_profiles",
    "overlap_fraction",
    "prune_overlaps",
    "window_maximum",
]
