"""One page about a run: what to show of its image, and the page itself."""
