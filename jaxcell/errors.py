"""The one exception that a user's mistake raises."""


class InputError(ValueError):
    """A mistake that the user can mend. The message names the file, the cause and the cure."""
