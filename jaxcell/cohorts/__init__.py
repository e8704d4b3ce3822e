"""Statistics of animals by regions. Arrays in, arrays out; NaN is a missing value."""
