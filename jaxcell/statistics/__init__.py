"""A cohort's animals by regions: comparisons, correlations, PLS and networks. NaN is missing."""
