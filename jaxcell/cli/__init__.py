"""The `jaxcell` command. Each subcommand calls the public function of the same name."""

import gc
import inspect
import logging
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer import Argument, Option

import jaxcell
from jaxcell.cli import heap
from jaxcell.cli.options import FLAGS, with_flags
from jaxcell.cli.subcommands import SUBCOMMANDS, Subcommand

app = typer.Typer(
    help="Find every cell in a microscope image. Axes are z,y,x and lengths are µm.",
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _parameters(command: Subcommand) -> dict[str, tuple[Any, Any]]:
    """By keyword, the type and what Typer is to make of it."""
    parameters: dict[str, tuple[Any, Any]] = {}
    for name, about in command.arguments.items():
        parameters[name.rstrip("?")] = str, Argument(None if "?" in name else ..., help=about)
    for word in [*(["output!"] if command.output else []), *command.flags.split()]:
        flag = (FLAGS | (command.own or {}))[name := word.rstrip("!?")]
        spellings = flag.names or ["--" + name.replace("_", "-")]
        about = flag.help or str(command.output)
        option = Option(... if "!" in word else None, *spellings, help=about, metavar=flag.metavar)
        parameters[name] = flag.kind | None, option
    return parameters


def _function(name: str, command: Subcommand) -> Callable[..., None]:
    def call(context: typer.Context, **values: Any) -> None:
        given = {key: value for key, value in values.items() if value is not None}
        if context.obj and name in ("detect", "segment"):  # training is slower on one heap
            heap.tune_for_blocks(given.get("memory"))
        if command.run:
            command.run(name, **given)
        else:
            getattr(jaxcell, name)(**given)

    every = {"context": (typer.Context, inspect.Parameter.empty)} | _parameters(command)
    call.__annotations__ = {key: kind for key, (kind, _) in every.items()}
    vars(call)["__signature__"] = inspect.Signature(
        [
            inspect.Parameter(key, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)
            for key, (kind, default) in every.items()
        ]
    )
    return call


for _name, _command in SUBCOMMANDS.items():
    app.command(_name, help=_command.help)(_function(_name, _command))


def _print_version(asked: bool) -> None:
    if asked:
        print(f"jaxcell {version('jaxcell')}")
        raise typer.Exit


@app.callback()
def before_any_command(
    imports: Annotated[
        list[str] | None,
        Option("--import", metavar="MODULE", help="Import the Python module of your own network."),
    ] = None,
    _: Annotated[bool, Option("--version", callback=_print_version, help="Print it.")] = False,
) -> None:
    for name in imports or []:
        from jaxcell.nets.custom import import_named

        import_named(name)


class _FlagFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return with_flags(super().format(record))


def run() -> None:
    """The entry point of a process that is all ours."""
    # Imports make many objects and no garbage. Looking through them is a fifth of a short run.
    gc.set_threshold(200_000)
    status = main(owns_process=True)
    gc.freeze()
    sys.exit(status)


def main(args: list[str] | None = None, owns_process: bool = False) -> int:
    """Run the command and return its exit status: 2 for a user's mistake."""
    log, handler = logging.getLogger("jaxcell"), logging.StreamHandler()
    handler.setFormatter(_FlagFormatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    # What tifffile logs about a damaged file, our own error says in one line.
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)
    args = sys.argv[1:] if args is None else args
    try:
        options = {"prog_name": "jaxcell", "standalone_mode": False, "obj": owns_process}
        return app(args or ["--help"], **options) or 0
    except jaxcell.InputError as error:
        print(f"Error: {with_flags(str(error))}", file=sys.stderr)
    except typer.TyperException as error:
        print(f"Error: {error.format_message()} See jaxcell --help.", file=sys.stderr)
    finally:
        log.removeHandler(handler)
        log.propagate = True
    return 2
