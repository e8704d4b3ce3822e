"""Which channels of an image are looked at, and what each is for."""

from dataclasses import dataclass
from typing import Any

from jaxcell._core.errors import InputError

LUMINANCE = (0.299, 0.587, 0.114)
MAX_CHANNELS = 16


@dataclass(frozen=True)
class Channels:
    """`signal` show the cells, and `background` the tissue's autofluorescence.

    With no `signal`, the image has one channel or is RGB, and is then seen in `colour` or else by
    its luminance.
    """

    signal: tuple[int, ...] = ()
    background: int | None = None
    colour: bool = False

    @classmethod
    def of(
        cls, channel: Any = None, background: Any = None, option: str = "`channel`"
    ) -> "Channels":
        """From a number, a sequence or text.

        >>> Channels.of("0, 1", 2).indices
        (0, 1, 2)
        """
        signal = _numbers(channel, option)
        others = _numbers(background, "`background_channel`")
        if len(others) > 1 or (others and not signal):
            raise InputError("Give one `background_channel`, and the cells' with `channel`.")
        every = signal + others
        if len(set(every)) < len(every) or len(every) > MAX_CHANNELS:
            raise InputError(
                f"Name each channel once in {option} and `background_channel`, and at most "
                f"{MAX_CHANNELS} in all."
            )
        return cls(signal, others[0] if others else None, colour=not signal)

    @property
    def indices(self) -> tuple[int, ...]:
        """In the order in which they are read."""
        own = self.signal or ((0, 1, 2) if self.colour else (0,))
        return own if self.background is None else (*own, self.background)

    @property
    def count(self) -> int:
        return len(self.indices)

    @property
    def weights(self) -> tuple[float, ...]:
        """Each one's share of the grey value, by which cells are measured."""
        shown = len(self.signal) or 1
        return LUMINANCE if self.colour else (1 / shown,) * shown

    def grey(self, each: Any) -> Any:
        """From NumPy or JAX floats, with the channels along the first axis."""
        if len(self.weights) == 1:
            return each[0]
        return sum(weight * each[i] for i, weight in enumerate(self.weights))

    @property
    def options(self) -> dict[str, Any]:
        """As a user gives them, and a record keeps them."""
        channel = list(self.signal) if len(self.signal) > 1 else next(iter(self.signal), None)
        return {"channel": channel, "background_channel": self.background}

    def __str__(self) -> str:
        if not self.signal:
            return "red, green and blue" if self.colour else "one channel"
        shown = f"channel{'s' if len(self.signal) > 1 else ''} {','.join(map(str, self.signal))}"
        return shown + ("" if self.background is None else f" with background {self.background}")


def _numbers(given: Any, option: str) -> tuple[int, ...]:
    if given is None:
        return ()
    parts = given.split(",") if isinstance(given, str) else given
    try:
        return tuple(int(str(part)) for part in (parts if hasattr(parts, "__len__") else [parts]))
    except ValueError:
        raise InputError(f"{option} takes whole numbers, such as 0,1, not {given!r}.") from None
