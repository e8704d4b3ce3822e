"""Which channels a model is shown: those that are named, or else those that it was trained on."""

from dataclasses import replace
from typing import Any, NamedTuple

from jaxcell.channels import Channels
from jaxcell.detection import Card, Model
from jaxcell.errors import InputError
from jaxcell.io import Volume
from jaxcell.io.images import open_channels


class ChannelChoice(NamedTuple):
    """Channels that are `remembered` were not named in this call."""

    channels: Channels
    card: Card | None = None
    remembered: bool = False

    @classmethod
    def of(cls, channel: Any, background: Any, model: Model | None = None) -> "ChannelChoice":
        card = model.card if model else None
        if card is None or channel is not None:
            return cls(Channels.of(channel, background), card)
        if background is None:
            return cls(card.channels, card, remembered=True)
        return cls(Channels.of(card.channels.signal or None, background), card)

    def open(
        self, image: Any, voxel_size: Any, axes: str | None, level: int = 0, time: int | None = None
    ) -> Volume:
        """A model of one channel also takes an image that holds nothing else."""
        if not isinstance(image, Volume):
            options = self.channels, level, time, self.remembered and self.channels.count == 1
            image = open_channels(image, voxel_size, axes, *options)
        elif image.channels.colour and not self.channels.colour:
            image = image.grey
        if self.card:
            _check(self.card, image)
        return image


def _check(card: Card, volume: Volume) -> None:
    own, given = card.channels, volume.channels
    if card.architecture.inputs == 1:
        fits = given.count == 1 or card.normalisation.method == "local"
        own = replace(own, colour=False)
    else:
        roles = [(c.count, c.colour, c.background is None) for c in (own, given)]
        fits = roles[0] == roles[1]
    if not fits:
        raise InputError(
            f"The model was trained on {own}, and {volume.name} is read as {given}. Give it such "
            "images and channels, or train a model on these."
        )
