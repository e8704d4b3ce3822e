"""What a general model needs to know of the cells, read from the image."""

from jaxcell.detection.guesses.diameter import choose_diameter, guess_diameter
from jaxcell.detection.guesses.polarity import choose_polarity
from jaxcell.detection.guesses.stretch import choose_stretch
from jaxcell.detection.guesses.trials import a_few
