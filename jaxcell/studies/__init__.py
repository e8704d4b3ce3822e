"""A whole study from one plan: the calls of each command, and which of them are done."""
