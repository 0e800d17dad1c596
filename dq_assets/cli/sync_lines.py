"""The lines that a sync prints: one for each element, or one for each table."""

from collections.abc import Iterator, Sequence

from dq_assets.cli.render import first_few
from dq_assets.model.elements import Element
from dq_assets.model.outcomes import AlreadyDone, Changes, Failed, Outcome, Synced
from dq_assets.model.plurals import count

Done = Synced | AlreadyDone


class TableLines:
    """Gathers the outcomes of a table and its columns, to print them as one line.

    Tables are synced side by side, so their outcomes are interleaved. Each step of a table yields
    the table's own outcome first, and then those of its columns.
    """

    def __init__(self, width: int) -> None:
        self._width = width
        self._steps: dict[str, list[Outcome]] = {}  # by table, the step that is not printed yet

    def add(self, outcome: Outcome, table: Element) -> Iterator[str]:
        """Yield the lines that are complete once `table`, or a column of it, has this outcome."""
        # A column that fails has an outcome only in the last step, so the others end this way.
        if outcome.element == table.name:
            yield from self._lines(table.name)
        step = self._steps.setdefault(table.name, [])
        step.append(outcome)
        if len(step) == len(table.with_members):
            yield from self._lines(table.name)

    def rest(self) -> Iterator[str]:
        """Yield the lines that are still held back, as when the sync was interrupted."""
        for name in list(self._steps):
            yield from self._lines(name)

    def _lines(self, name: str) -> Iterator[str]:
        if not (done := [o for o in self._steps.pop(name, ()) if not isinstance(o, Failed)]):
            return
        table, *columns = done
        apart = [column for column in columns if _stands_apart(column, table)]
        changed = [
            f"{column.element.removeprefix(f'{name}__')} {counts}"
            for column in columns
            if isinstance(column, Synced) and isinstance(table, Synced) and column not in apart
            if (counts := _beyond(column.changes, table.changes))
        ]
        yield describe(table, self._width, changed)
        yield from (describe(column, self._width) for column in apart)


def _stands_apart(column: Done, table: Done) -> bool:
    """Whether a column needs a line of its own. Fewer rows are no reason, since NULL is no row."""
    if column.validity.invalid or (column.period, _how(column)) != (table.period, _how(table)):
        return True
    if isinstance(column, Synced) and isinstance(table, Synced):
        return column.changes.unstamped > table.changes.unstamped
    return False


def _beyond(column: Changes, table: Changes) -> str:
    """Those counts of a column that the table's new and deleted rows cannot account for."""
    counts = (
        f"+{column.inserted:,}" if column.inserted > table.inserted else "",
        f"~{column.updated:,}" if column.updated else "",
        f"-{column.deleted:,}" if column.deleted > table.deleted else "",
    )
    return " ".join(filter(None, counts))


def _how(outcome: Done) -> str:
    if isinstance(outcome, AlreadyDone):
        return "already done"
    how = f"re-synced ({outcome.resync})" if outcome.resync else "applied"
    return f"{how}, verified" if outcome.verified else how


def is_last(outcome: Outcome) -> bool:
    """Whether no further outcome of this element follows."""
    return not isinstance(outcome, Synced) or outcome.verified


def describe(outcome: Done, width: int = 0, changed_columns: Sequence[str] = ()) -> str:
    """An outcome's line. What is wrong with it follows on indented lines."""
    validity, parts = outcome.validity, [_how(outcome), count(outcome.validity.valid, "row")]
    if isinstance(outcome, Synced):
        changes = outcome.changes
        parts.insert(1, f"+{changes.inserted:,} ~{changes.updated:,} -{changes.deleted:,}")
        if changes.unstamped:
            keys = count(changes.unstamped, "key")
            parts.append(f"repaired {keys} that had changed without a new changed_at")
    if validity.invalid:
        parts.append(count(validity.invalid, "dead letter"))
    if changed_columns:
        parts.append(f"changed: {first_few(changed_columns)}")
    lines = ["  ".join([outcome.element.ljust(width), outcome.period.label, *parts])]
    if isinstance(outcome, Synced) and outcome.changed_at_failure:
        lines.append(outcome.changed_at_failure.message)
    if is_last(outcome) and not validity.passed:
        lines += [str(validity), *(f"{s.raw[:200]}  {s.errors[0]}" for s in validity.samples[:3])]
    return "\n  ".join(lines)
