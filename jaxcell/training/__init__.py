"""From labelled images to a model: patches, the loop, tuning, folds, and crops to label next."""
