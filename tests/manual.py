"""Runs the examples of a page of the manual."""

import re
import subprocess
from pathlib import Path

from jaxcell.cli import main

ROOT = Path(__file__).parents[1]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def commands(script):
    """The arguments of each call of jaxcell, after the shell has expanded loops and variables."""
    recorder = "jaxcell() { printf '%s\\0' \"$@\"; echo; }\n"
    calls = subprocess.check_output(["bash", "-ec", recorder + script], text=True)
    return [line.split("\0")[:-1] for line in calls.splitlines()]


def run_shell(script):
    """In this process, so that JAX and ANTs are imported once."""
    for arguments in commands(script):
        assert main(arguments) == 0, arguments
