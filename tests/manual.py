"""Runs the examples of a page of the manual."""

import re
import subprocess
from pathlib import Path

from jaxcell.cli import main

ROOT = Path(__file__).parents[1]


def examples(page):
    """Language and text of each block of code, but those that install or need a cluster."""
    found = re.findall(r"^```(sh|python)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)
    return [
        (language, text)
        for language, text in found
        if language == "python" or (re.search(r"^ *jaxcell ", text, re.M) and "srun" not in text)
    ]


def commands(script):
    """The arguments of each call of jaxcell, after the shell has expanded loops and variables."""
    prelude = "SLURM_ARRAY_TASK_ID=1\njaxcell() { printf '%s\\0' \"$@\"; echo; }\n"
    calls = subprocess.check_output(["bash", "-ec", prelude + script], text=True)
    return [line.split("\0")[:-1] for line in calls.splitlines()]


def correct_crops(folder):
    """As a reader does between two commands, by removing a point from each."""
    for table in folder.glob("*_x*-*.csv"):
        if len(lines := table.read_text().splitlines(True)) > 2:
            table.write_text("".join(lines[:-1]))


def run_page(page, **variables):
    """In this process, so that imports and compiled code are shared."""
    for language, text in examples(page):
        if module := re.match(r"# (\w+\.py)\n", text):
            Path(module[1]).write_text(text)
        elif language == "python":
            exec(f"import jaxcell\n{text}", variables)
        else:
            for arguments in commands(text):
                assert main(arguments) == 0, arguments
                if arguments[0] == "suggest" and "--random" not in arguments:
                    correct_crops(Path(arguments[arguments.index("-o") + 1]))
