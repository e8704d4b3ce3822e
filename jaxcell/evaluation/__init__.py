"""Found cells and outlines against true ones, from whatever holds them."""
