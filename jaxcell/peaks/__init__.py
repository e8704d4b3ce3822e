"""The blob detector's parts. They have static shapes, and compose with `jit`, `vmap` and `grad`."""

from jaxcell.peaks.maxima import Maxima, local_maxima, maximum_filter, window_maximum
from jaxcell.peaks.overlap import overlap_fraction, prune_overlaps
from jaxcell.peaks.profiles import Profiles, measure_profiles
from jaxcell.peaks.scale_space import blur, difference_of_gaussians, gaussian_sigmas, gaussian_taps
