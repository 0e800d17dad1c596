"""`dq status`."""

import click

from dq_assets.cli.render import complain_by_cause, failure_json, show_json, show_table
from dq_assets.cli.shell import Exit, Shell, json_option, leave, names_argument, pass_shell
from dq_assets.model.outcomes import Status
from dq_assets.model.periods import spell


@click.command()
@names_argument
@json_option
@pass_shell
def status(shell: Shell, names: tuple[str, ...], as_json: bool) -> None:
    """Show each element's lag and state. Works while the warehouse is locked.

    \b
    Example: dq status --json
    """
    found = shell.project.status(*names)
    if as_json:
        show_json(elements=[_as_json(one) for one in found])
    else:
        show_table(
            ("element", "state", "last period", "lag", "rows", "invalid"),
            [(s.name, s.state, s.last_period, spell(s.lag), s.rows, s.invalid) for s in found],
        )
        complain_by_cause(
            (s.name, s.failure, f"{s.name}: {s.failure.message}") for s in found if s.failure
        )
    leave(Exit.FINE if all(one.is_fine for one in found) else Exit.FINDING)


def _as_json(one: Status) -> dict[str, object]:
    return {
        "name": one.name,
        "last_period": one.last_period,
        "lag_seconds": int(one.lag.total_seconds()),
        "state": one.state,
        "failure": failure_json(one.failure),
        "rows": one.rows,
        "invalid": one.invalid,
        "verified_at": one.verified_at and one.verified_at.isoformat(),
    }
