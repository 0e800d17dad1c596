"""What all commands share: the global options, the exit codes and how errors are shown."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import TYPE_CHECKING, NoReturn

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

    def warn_of_sinks(self) -> None:
        """Says if the lake or an output is behind. That fails no command, since it catches up."""
        for title, failure in self.project.sink_failures().items():
            complain(f"{title[0].upper()}{title[1:]} is behind: {failure.message}")


_TASKS = {
    "Get started": ("demo", "init", "check", "dev"),
    "Load data": ("sync", "ingest", "plan", "resync"),
    "Check the data": ("status", "report", "diff", "test", "metrics"),
    "Use the data": ("sql", "schema"),
    "Fix bad records": ("dead-letters", "replay", "locate"),
    "Erase data": ("forget", "rekey", "drop"),
    "Move a warehouse": ("move", "relabel"),
}


class Commands(click.Group):
    """Exits with a command's code. Shows an error as its message, unless `--debug` is given."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        """List the commands by task, each with the whole first sentence of its help."""
        width = max(map(len, self.commands))
        for task, names in _TASKS.items():
            helps = {n: self.commands[n].get_short_help_str(200) for n in names}
            with formatter.section(task):
                formatter.write_dl([(name.ljust(width), text) for name, text in helps.items()])

    def invoke(self, ctx: click.Context) -> NoReturn:
        try:
            ctx.exit(super().invoke(ctx) or Exit.FINE)
        except (click.ClickException, click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except KeyboardInterrupt:
            complain("Stopped. What was committed stays, and the next run does the rest.")
            ctx.exit(Exit.NOT_DONE)
        except Exception as error:
            if ctx.params["debug"]:
                raise
            complain(str(DqError.of(error)))
            ctx.exit(Exit.USAGE if isinstance(error, UsageError) else Exit.NOT_DONE)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.option(
    "--project",
    metavar="DIR",
    help="The folder that holds dq.yaml. The default is $DQ_PROJECT, or else the working folder.",
)
@click.option(
    "--now",
    metavar="TIME",
    help="Run as if it were this past time, such as 2026-04-28T00:15 or '3d ago'. "
    "The command still reads the source as it is now, and really writes to the warehouse.",
)
@click.option("--debug", is_flag=True, help="Show tracebacks, and all of Dagster's log.")
@click.version_option(package_name="dq-assets")
@click.pass_context
def main(context: click.Context, project: str | None, now: str | None, debug: bool) -> None:
    """Copy databases and files into a warehouse, and check that the copy is right.

    A project is a folder with a file dq.yaml, which declares the sources, the tables to copy, and
    the feeds (folders into which files are delivered). To start, try `dq demo` or `dq init`.
    `dq COMMAND --help` explains a command.

    Most commands take names of tables or feeds, or globs such as 'items*'. With no name, they work
    on everything. Each listed column of a table also has a name, such as items__price. dq calls a
    table's key, and each of these columns, an element.

    \b
    Exit codes:
      0  All is well.
      1  dq found a problem in the data.
      2  The command line or dq.yaml has a mistake.
      3  Some work could not be done.
    """
    context.obj = Shell(project, now, debug)


def command(function: Callable[..., Exit | None]) -> click.Command:
    """Make a command of `dq`. It is passed the `Shell`, and may return an exit code."""
    return main.command()(click.pass_obj(function))


names_argument = click.argument("names", nargs=-1, metavar="[NAME]...")
json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
all_option = click.option(
    "--all", "show_all", is_flag=True, help="Print a line for each listed column, too."
)
