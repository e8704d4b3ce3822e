"""From an image and its cells to their outlines and descriptors, block by block."""
