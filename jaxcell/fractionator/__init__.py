"""Stereology by the optical fractionator. A package called stereology would hide that function."""
