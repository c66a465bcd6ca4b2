"""The `metamix-zoo` command: its subcommands, and errors as one line."""

import ctypes
import gc
import platform
import sys
from typing import Annotated, Any

import typer

from metamix_zoo import __version__
from metamix_zoo.cli import (
    corrupt,
    demo,
    evaluate,
    export,
    extend,
    predict,
    recipes,
    report,
    sharing,
    sweep,
    train,
)
from metamix_zoo.errors import ZooError
from metamix_zoo.text import printable

app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command("list")(recipes.list_command)
app.command()(recipes.show)
app.command()(train.train)
app.command("eval")(evaluate.evaluate)
app.command()(predict.predict)
app.command()(extend.extend)
app.command()(corrupt.corrupt)
app.command()(sweep.sweep)
app.command()(report.report)
app.command()(sharing.publish)
app.command()(sharing.add)
app.command()(sharing.verify)
app.command()(export.export)
app.command()(demo.demo)

# typer does not export the base of its usage errors, whose home differs between its versions.
_UsageError: Any = typer.BadParameter.__base__


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Load, train and score continually learned, corruption-robust image classifiers."""
    if context.invoked_subcommand is None:
        print(__version__ if version else context.get_help())


def keep_freed_memory() -> None:
    """glibc returns each large freed tensor to the system; faulting it in again costs a tenth."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 1 << 30)
        ctypes.CDLL(None).mallopt(mmap_threshold, 1 << 25)


def run(arguments: list[str]) -> int:
    """The exit status of a command line."""
    try:
        return app(arguments, prog_name="metamix-zoo", standalone_mode=False) or 0
    except _UsageError as error:
        return _fail(error.format_message(), 2)
    except ZooError as error:
        return _fail(str(error), 1)
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    except (KeyboardInterrupt, typer.Abort):
        return 130


def _fail(message: str, status: int) -> int:
    print(f"Error: {printable(message)}", file=sys.stderr)
    return status


def main() -> None:
    gc.set_threshold(100_000)  # at the usual 700, a quarter of the start-up is collection
    keep_freed_memory()
    sys.exit(run(sys.argv[1:]))
