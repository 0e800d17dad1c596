"""The part of the API that runs checks on the data in the warehouse."""

from collections.abc import Iterator
from functools import partial

from dq_assets.checks import scheduled_checks
from dq_assets.checks.base import Actions
from dq_assets.checks.cross_check import SourceCrossCheck
from dq_assets.checks.declared import UserCheck
from dq_assets.checks.references import ReferencesCheck
from dq_assets.checks.running import run_apart
from dq_assets.maintenance import views
from dq_assets.model.checks import Tested
from dq_assets.model.findings import CheckRecord, CrossCheck, References
from dq_assets.model.outcomes import Failed, Outcome
from dq_assets.model.output_diffs import OutputDiff
from dq_assets.monitor.due import due_for
from dq_assets.outputs.diff import diff_output
from dq_assets.project.monitoring import MonitoringApi
from dq_assets.project.syncing import OnRows, SyncApi
from dq_assets.runtime.context import matching


class CheckApi(SyncApi, MonitoringApi):
    """A base class of `Project`."""

    def test(self, *names: str) -> list[Tested | Failed]:
        """Run the checks that are declared under `checks:` in `dq.yaml`, and record their results.

        Args:
            names: Checks, or tables, views and feeds that have checks. Globs work too. The default
                is all checks.

        Returns:
            A `Tested` for each check that ran, with `passed`, its `violations`, and a `failure` if
            the check itself is broken. A check that could not be started gets a `Failed`.

        Example:
            >>> [result] = project.test("items__wide")
            >>> result.name, result.passed, result.violations.count
            ('nothing_is_free', True, 0)
        """
        checks = self.config.checks.values()
        known = [name for check in checks for name in (check.name, check.asset)]
        chosen = matching(names, known, "check or checked asset")
        return [
            result
            for check in checks
            if check.name in chosen or check.asset in chosen
            for result in UserCheck(check).run(self, [check.asset])
        ]

    def diff(self, *names: str) -> list[CrossCheck | Failed]:
        """Compare tables with their source, value by value. This cross-check changes no rows.

        Args:
            names: Tables or elements, or globs. The default is all of them.

        Returns:
            A `CrossCheck` for each element, or a `Failed` if it could not be compared. `faults` is
            the sum of the `missing`, `extra` and `different` rows. `pending` counts the rows that
            changed in the source since the last sync, which are not faults.

        Example:
            >>> [result] = project.diff("items__price")
            >>> result.faults, result.pending
            (0, 2)
        """
        return list(self.iter_diff(*names))

    def iter_diff(
        self, *names: str, on_rows: OnRows | None = None
    ) -> Iterator[CrossCheck | Failed]:
        """Do a `diff`, and yield each element's result as soon as it is known.

        Args:
            names: Tables or elements, or globs. The default is all of them.
            on_rows: Called with an element's name and a number of rows, as those rows are read.

        Example:
            >>> for result in project.iter_diff("items__price"):
            ...     print(result.element, result.faults)
            items__price 0
        """
        self.follow(*names)
        return SourceCrossCheck().run(self, names, on_rows)

    def diff_output(self, output: str, *names: str) -> list[OutputDiff]:
        """Read an output's tables back, and compare their values with the warehouse's.

        Args:
            output: A name under `outputs` in `dq.yaml`.
            names: The output's tables, such as `items__wide`. The default is all of them.

        Returns:
            An `OutputDiff` for each table. If its `differs` is true, the next sync replaces that
            table. Its `failure` is set if the table could not be compared.

        Example:
            >>> [table] = project.diff_output("analytics", "items__wide")
            >>> table.differs, table.failure
            (False, None)
        """
        return diff_output(self, output, *names)

    def diff_history(self) -> dict[str, list[CrossCheck]]:
        """Return the results of the recent cross-checks, by element and oldest first.

        Example:
            >>> results = project.diff("items__price")
            >>> [result.faults for result in project.diff_history()["items__price"]]
            [0]
        """
        return self.journal.cross_checks.all()

    def references(self, *names: str) -> list[References | Failed]:
        """Check that the ids in each attribute and link exist in the tables that they refer to.

        An element is checked only if it is as up to date as those tables, which are its anchors.

        Args:
            names: Elements, or globs. The default is all of them.

        Returns:
            A `References` for each element that was checked, or a `Failed`. `orphans` counts the
            ids that the anchor lacks. `coverage` is the share of the anchor's ids that have a row.

        Example:
            >>> [result] = project.references("items__price")
            >>> result.orphans, result.coverage
            (0, 1.0)
        """
        return list(ReferencesCheck().run(self, names))

    def audit(self) -> Iterator[CheckRecord | Outcome]:
        """Run the scheduled checks that are due, as the daemon does. Iterate to run them.

        If a cross-check finds faults, dq re-syncs the table. If a check cannot run, the others
        still run.

        Yields:
            Each check's result, or a `CheckFailed`, and the outcomes of any re-syncs.

        Example:
            >>> outcomes = project.sync()
            >>> "items__wide" in {result.element for result in project.audit()}
            True
        """
        actions = Actions(self.iter_sync, lambda: self.watch(None))
        for check in scheduled_checks(self.config):
            if names := due_for(check, self, self.element_states()):
                yield from run_apart(check, self, names, partial(check.audit, actions=actions))
        views.refresh_and_publish(self)
