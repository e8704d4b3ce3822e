"""From labelled images to the weights of a network."""
