"""The `jaxcell` command. Each subcommand calls the public function of the same name."""

import gc
import logging
import sys
from typing import Annotated

import typer
from typer import Option

from jaxcell.cli import findings, images, models
from jaxcell.errors import InputError
from jaxcell.progress import log

app = typer.Typer(
    help="Find every cell in a microscope image. Axes are z,y,x and lengths are µm.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for commands in images, models, findings:
    app.add_typer(commands.app)


@app.callback()
def before_any_command(
    imports: Annotated[
        list[str] | None,
        Option("--import", metavar="MODULE", help="Import the Python module of your own network."),
    ] = None,
) -> None:
    for name in imports or []:
        from jaxcell.nets.own import import_named

        import_named(name)


def run() -> None:
    """The entry point of a process that is all ours."""
    # Imports make many objects and no garbage. Looking through them is a fifth of a short run.
    gc.set_threshold(200_000)
    status = main(owns_process=True)
    gc.freeze()
    sys.exit(status)


def main(args: list[str] | None = None, owns_process: bool = False) -> int:
    """Run the command and return its exit status: 2 for a user's mistake."""
    handler = logging.StreamHandler()
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    # What tifffile logs about a damaged file, our own error says in one line.
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    args = sys.argv[1:] if args is None else args
    try:
        options = {"prog_name": "jaxcell", "standalone_mode": False, "obj": owns_process}
        return app(args or ["--help"], **options) or 0
    except InputError as error:
        print(f"Error: {error}", file=sys.stderr)
    except typer.TyperException as error:
        print(f"Error: {error.format_message()} See jaxcell --help.", file=sys.stderr)
    finally:
        log.removeHandler(handler)
        log.propagate = True
    return 2
