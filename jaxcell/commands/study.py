"""`jaxcell study`."""

from functools import partial
from pathlib import Path

from jaxcell._core import InputError, PathLike, log
from jaxcell.studies.calls import animal_steps, cohort_steps
from jaxcell.studies.plan import Animal, Plan
from jaxcell.studies.steps import Step


def study(
    plan: PathLike,
    output: PathLike,
    *,
    memory: str | int | None = None,
    scheduler: str | None = None,
) -> Path:
    """Take every animal through detection, registration and counts, and compare the groups.

    Only what a change affects is done again, and a call that was stopped continues.

    Args:
        plan: A TOML file that names the sheet of `samples`, and has a table of keywords for each of
            `detect`, `register`, `count`, `cohort` and `heatmap`.
        output: The folder for all results.
        memory: Such as "8GB". By default half of all.
        scheduler: The address of a dask scheduler, whose workers take an animal each.

    Returns:
        The path of the report.
    """
    read, folder = Plan.read(Path(plan)), Path(output).absolute()
    chains = {animal.name: animal_steps(read, animal, folder, memory) for animal in read.animals}
    left = [
        animal for animal in read.animals if not all(step.is_done for step in chains[animal.name])
    ]
    if left:
        from jaxcell.studies.checks import check_inputs

        check_inputs(read, left)
    log.info("%d of %d animals have work left", len(left), len(read.animals))
    work = partial(_attempt, [(animal, chains[animal.name]) for animal in left])
    if scheduler and left:
        from jaxcell.blockwise.machines import Resources

        with Resources(scheduler=scheduler).connect() as cluster:
            assert cluster
            failures = list(cluster.map(work, range(len(left)), 1))
    else:
        failures = list(map(work, range(len(left))))
    if failed := list(filter(None, failures)):
        raise InputError(
            f"The groups were not compared, because {len(failed)} of the animals failed. "
            f"The others' work is kept. {' '.join(failed)}"
        )
    for step in cohort_steps(read, folder):
        step.run()
    log.info("Open %s", folder / "report.html")
    return folder / "report.html"


def _attempt(chains: list[tuple[Animal, list[Step]]], index: int) -> str | None:
    """What went wrong, if anything did."""
    animal, steps = chains[index]
    try:
        for step in steps:
            step.run()
    except Exception as error:  # whatever it is, the other animals go on
        log.warning("%s failed: %s", animal.name, error)
        return f"{animal.name}: {str(error) or type(error).__name__}"
    return None
