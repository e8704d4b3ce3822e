"""Atlases, and cells counted in their regions and in cortical layers. Arrays in, arrays out."""
