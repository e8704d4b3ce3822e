"""From a volume of any size to its cells, block by block."""
