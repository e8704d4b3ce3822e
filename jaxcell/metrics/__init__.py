"""How well found points agree with true ones. Matching is combinatorial, so it runs in SciPy."""

from jaxcell.metrics.matching import Comparison, match_points, score_points
from jaxcell.metrics.scores import Curve, Scores
