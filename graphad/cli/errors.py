"""Exit statuses, and errors and warnings as plain messages on standard error."""

from __future__ import annotations

import contextlib
import io
import os
import sys
import warnings
from typing import Any, NoReturn

import click

from graphad.errors import GraphadError, GraphadWarning

FAILED, BAD_INPUT = 1, 2
INTERRUPTED, CLOSED_PIPE = 130, 141  # what a shell reports for SIGINT and SIGPIPE


class CleanGroup(click.Group):
    """Nothing that a user can cause ends in a traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings(), contextlib.ExitStack() as ctx.obj:
                warnings.simplefilter("default", GraphadWarning)
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except GraphadError as error:
            fail(error, BAD_INPUT)
        except BrokenPipeError:
            # Python flushes once more as it exits, and would complain.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(CLOSED_PIPE)
        except OSError as error:
            place = f"'{error.filename}': " if error.filename else ""
            fail(GraphadError(f"{place}{error.strerror or error}"), BAD_INPUT)
        except MemoryError as error:
            fail(GraphadError(f"there is not enough memory. {error}".strip()), BAD_INPUT)
        except KeyboardInterrupt as interrupt:
            click.echo("\n".join(["interrupted", *getattr(interrupt, "__notes__", ())]), err=True)
            sys.exit(INTERRUPTED)


def fail(error: GraphadError, status: int) -> NoReturn:
    # A message that starts with its file and line is one that editors can jump to.
    click.echo(error if error.location else f"error: {error}", err=True)
    for note in getattr(error, "__notes__", ()):
        click.echo(note, err=True)
    sys.exit(status)


def _show_warning(message: Warning | str, *origin: Any, **more: Any) -> None:
    from tqdm import tqdm

    tqdm.write(f"warning: {message}", file=sys.stderr)  # above the progress bar, if there is one
