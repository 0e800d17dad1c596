"""The part of the API that says how tables and feeds are doing, and sends alerts."""

from contextlib import suppress

from dq_assets.checks import scheduled_checks
from dq_assets.checks.running import run_apart
from dq_assets.checks.state import ElementState
from dq_assets.errors import DqError
from dq_assets.model.ledger import Entry
from dq_assets.model.outcomes import Status
from dq_assets.model.problems import Notified, Problem
from dq_assets.monitor.due import due_for
from dq_assets.monitor.survey import Survey, element_states, survey
from dq_assets.project.daemon import DaemonApi


class MonitoringApi(DaemonApi):
    """A base class of `Project`."""

    def status(self, *names: str) -> list[Status]:
        """Say how up to date each element and feed is. This works while the warehouse is locked.

        Args:
            names: Elements, feeds or manifest sets, or globs. The default is all of them.

        Returns:
            A `Status` for each, with its `state`, `last_period`, `lag`, `rows`, `invalid` and
            `failure`. The state is `new`, `ok`, `warn`, `late`, `failing` or `changed`.

        Example:
            >>> [status] = project.status("items")
            >>> print(status.state, status.last_period, status.lag)
            ok 2026-04-26 0:15:00
        """
        assets = self.survey(*names)
        return [state.status for state in assets.elements] + [s.status for s in assets.intakes]

    def survey(self, *names: str, from_mirror: bool = False) -> Survey:
        """Gather the state and the check results of these elements and feeds.

        With `from_mirror`, this reads `mirrored_ledger` in place of the warehouse's ledger.
        """
        return survey(self, *names, from_mirror=from_mirror)

    def element_states(self, *names: str) -> list[ElementState]:
        """Gather the state and the check results of these elements."""
        return element_states(self, self.elements(*names))

    def mirrored_ledger(self) -> dict[str, Entry]:
        """The ledger as this machine last saw it. It does not open the warehouse."""
        return self.journal.ledger.all()

    def problems(self) -> list[Problem]:
        """List all that is wrong and worth an alert. `troubles` sums the same up by table.

        Returns:
            A `Problem` for each element and cause, with its `name`, `level`, `headline`, `detail`
            and `remedy`. Its `evidence` may quote your data.

        Example:
            >>> [(problem.name, problem.topic, problem.level) for problem in project.problems()]
            [('orders', 'delivery', 'error')]
        """
        return self.survey_despite_failures().problems()

    def notify(self) -> Notified:
        """Test the sources, run the quick checks that are due, and send the alerts that are due.

        Dagster's daemon does this by itself. Without the daemon, call this method regularly.

        Returns:
            A `Notified`. `raised` has the new alerts. `undelivered` counts the alerts that could
            not be sent, which a later call sends.

        Example:
            >>> project.notify().undelivered
            0
        """
        with suppress(DqError):  # a journal that cannot be used is alerted below
            self.probe_due()
        with suppress(DqError):  # a warehouse that cannot be read is among the problems
            for check in scheduled_checks(self.config):
                names = [] if check.is_expensive else due_for(check, self, self.element_states())
                if names:
                    self.warehouse.ledger(wait=0)  # raises at once if it is locked
                    list(run_apart(check, self, names, check.run))
        return self.watch(None).notified

    def metrics(self) -> str:
        """Return lag, validity, dead letters and the checks' results in Prometheus's text format.

        Example:
            >>> 'dq_rows{name="items"} 3.0' in project.metrics().splitlines()
            True
        """
        from dq_assets.monitor.metrics import render

        return render(self)
