"""What all commands share: the global options, the exit codes and how errors are shown."""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING, Any, NoReturn

import click

from dq_assets.cli.render import complain
from dq_assets.errors import DqError, UsageError

if TYPE_CHECKING:
    from dq_assets.project import Project


class Exit(IntEnum):
    FINE = 0
    FINDING = 1
    USAGE = 2
    NOT_DONE = 3


@dataclass
class Shell:
    """The global options, and the project that they name."""

    folder: str | None
    now: str | None
    debug: bool

    @cached_property
    def project(self) -> "Project":
        from dq_assets.project import Project  # `dq --help` needs none of it

        return Project(self.folder, now=self.now)


class Commands(click.Group):
    """Shows an error as its message, unless `--debug` asks for the traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            complain("Stopped. What was committed stays, and the next run does the rest.")
            leave(Exit.NOT_DONE)
        except Exception as error:
            if ctx.params["debug"]:
                raise
            complain(str(DqError.of(error)))
            leave(Exit.USAGE if isinstance(error, UsageError) else Exit.NOT_DONE)


pass_shell = click.make_pass_decorator(Shell)
names_argument = click.argument("names", nargs=-1, metavar="[NAME]...")
json_option = click.option("--json", "as_json", is_flag=True, help="Report as JSON.")


def leave(code: Exit) -> NoReturn:
    raise click.exceptions.Exit(code)
