"""Every error that dq-assets raises on purpose. Each states its cause and its remedy."""

import shlex
from typing import Self

GONE_REMEDY = "If it was renamed or dropped, run `dq init --update`. Otherwise correct dq.yaml."


class DqError(Exception):
    """The base class of every error that dq raises on purpose.

    `str(error)` is the cause and the remedy, on a line each. The text holds no passwords, but it
    may quote your data. (`privacy.disclosure` decides how much of it an alert may quote.)

    Args:
        cause: What went wrong. It is kept as the attribute `cause`.
        remedy: What to do about it. It is kept as the attribute `remedy`, and may be empty.

    Example:
        >>> from dq_assets import DqError
        >>> try:
        ...     project.sync("itmes")
        ... except DqError as error:
        ...     print(error.remedy)
        Did you mean 'items'?
    """

    seen_by_probe = False  # whether a probe, which reads no rows, would meet this error too
    kind = ""  # the class name of the underlying error, such as a driver's

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}".strip()

    @staticmethod
    def of(error: Exception) -> "DqError":
        """Returns `error` as a DqError, wrapping it if it is unexpected."""
        if isinstance(error, DqError):
            return error
        return DqError(
            f"dq-assets met an unexpected {type(error).__name__}: {str(error)[:300]}",
            "Run again with --debug, and report what it shows.",
        ).caused_by(error)

    def caused_by(self, error: Exception) -> Self:
        self.kind = type(error).__name__
        return self


class Stopped(BaseException):
    """Unwinds a worker thread whose results nobody waits for any more."""


class UsageError(DqError):
    """A command or call asked for something that makes no sense."""


class ConfigError(UsageError):
    """`dq.yaml`, or a file that it names, holds a mistake."""


class TransientError(DqError):
    """A failure that clears up by itself, so the work is retried with backoff."""


class PermanentError(DqError):
    """A failure that lasts until somebody fixes its cause."""


class SetupError(PermanentError):
    """The project does not fit its source or its warehouse. The cause holds names, and no data."""


class SourceChangedError(SetupError):
    """A source's URL leads to another database than the one that an element was read from."""

    seen_by_probe = True

    def __init__(self, source: str, before: str, now: str) -> None:
        there = "another server at that address" if before == now else now
        super().__init__(
            f"the source {source} was read from {before}, and is now {there}.",
            "Restore its URL. Only if that database should replace the rows that were read, "
            "run `dq sync --accept-source`.",
        )


class WrongEnvironmentError(ConfigError):
    """The warehouse belongs to another environment than the project does."""

    def __init__(self, label: str, environment: str) -> None:
        super().__init__(
            f"the warehouse belongs to the environment {label}, and this project to {environment}.",
            "Give this project its own `warehouse` in dq.yaml. If the warehouse is a copy, "
            "take it over with "
            f"`dq relabel {shlex.quote(label)}`.",
        )


class SourceUnavailableError(TransientError):
    """The source cannot be read for now, whatever the query."""


class SubscriptionBehindError(TransientError):
    """A table is fed by a subscription that is not current. The source's other tables may be."""


class SourceRefusedError(PermanentError):
    """The source rejects the connection: a wrong password, database or file."""


class SourceTimeoutError(TransientError):
    """A statement ran past the source's `timeout`."""

    def __init__(self, seconds: float) -> None:
        super().__init__(
            f"the source did not finish within {seconds:g} s.",
            "If the query needs longer, set a longer `timeout` on the source.",
        )


class PeriodOpenError(TransientError):
    """A period has closed by our clock, and not yet by the source's."""

    def __init__(self, source: str, left: str) -> None:
        super().__init__(
            f"by the clock of the source {source}, the period closes only in {left}.",
            "Correct whichever clock is wrong, this host's or the source's.",
        )


class QueryError(PermanentError):
    """The source refuses the query, or its result is not the shape of an element."""

    quotes_rows = False  # True where the source may have looked at rows to describe the query
    is_unknown_name = False  # True if it names a table or column that the source says it lacks

    def __init__(
        self, cause: str, remedy: str = "Fix the query or the source; the next run catches up."
    ) -> None:
        super().__init__(cause, remedy)


class GuessedKeyError(PermanentError):
    """The key that was guessed for a followed table no longer tells its rows apart."""

    def __init__(self) -> None:
        super().__init__(
            "the key that dq guessed for this table no longer identifies each row.",
            "Give the table an entry with `key: []` under `tables:` in dq.yaml.",
        )


class WarehouseBusyError(TransientError):
    """Another process held the warehouse for longer than `lock_timeout`."""


class StorageError(TransientError):
    """The warehouse or a scratch file could not be written, as on a full disk."""

    REMEDY = "Check the disk's free space and permissions, then run again."

    def __init__(self, cause: str) -> None:
        super().__init__(cause, self.REMEDY)


class FormatError(PermanentError):
    """Stored data was written by a later release."""

    def __init__(self, what: str, found: int, known: int) -> None:
        super().__init__(
            f"{what} has format {found}, and this release knows formats up to {known}.",
            "Upgrade dq-assets to the release that wrote it.",
        )


class NotComparableError(PermanentError):
    """An element must be synced before it can be cross-checked."""

    def __init__(self, why: str) -> None:
        super().__init__(f"it cannot be cross-checked, since {why}.", "Run `dq sync --verify`.")


class OutdatedError(NotComparableError):
    """An element's digests or columns are not those that its source would now produce."""


class SupersededError(TransientError):
    """Another process wrote the element after our snapshot began."""

    def __init__(self) -> None:
        super().__init__(
            "another process keeps writing this element.", "Run again when that process ends."
        )


class RowsRefusedError(PermanentError):
    """A rule blocks the commit of an element's rows. `example` is one invalid row's error."""

    def __init__(self, refusal: str, example: str | None, remedy: str) -> None:
        cause = f"{refusal}; for example, {example}." if example else f"{refusal}."
        super().__init__(cause, remedy)
        self.refusal = refusal
        self.example = example


class ShrinkError(RowsRefusedError):
    """The table would lose more rows than `max_delete` allows."""

    def __init__(self, element: str, before: int, after: int, example: str | None) -> None:
        refusal = f"the shrink guard refuses to go from {before:,} rows to {after:,}"
        check = "Check the source."
        if example:
            refusal += ". Some rows are invalid"
            check = "If they are good, fix the schema; if not, fix the source."
        remedy = f"{check} Only if the loss is right, run `dq resync {element} --force`."
        super().__init__(refusal, example, remedy)


class SnapshotShrinkError(RowsRefusedError):
    """A feed's snapshot would remove more rows than `max_delete` allows."""

    def __init__(self, feed: str, file: str, before: int, removed: int, invalid: int) -> None:
        refusal = f"the shrink guard refuses to remove {removed:,} of the table's {before:,} rows"
        if invalid:
            refusal += f", and {invalid:,} of the file's records are invalid"
        remedy = (
            "Ask whether the file is complete. Only if the loss is right, "
            f"run `dq ingest {feed} {shlex.quote(file)} --force`."
        )
        super().__init__(refusal, None, remedy)


class HaltError(RowsRefusedError):
    """An element with `on_invalid: halt` met invalid rows."""

    def __init__(self, valid: int, invalid: int, example: str | None) -> None:
        rows = "1 row is" if invalid == 1 else f"{invalid:,} rows are"
        super().__init__(
            f"{rows} invalid and on_invalid is halt",
            example,
            "The rows are in dead_letters. Fix them in the source; the next run catches up.",
        )
        self.valid = valid
        self.invalid = invalid


class CheckError(PermanentError):
    """A declared check's query or script is broken. The cause may quote data."""


class UnreadableError(PermanentError):
    """No record of a file can be trusted: it is damaged, has no header, or is ambiguous."""


class AmbiguousError(UnreadableError):
    """A cell of the field `field` has two readings, and its file does not settle which is meant."""

    def __init__(self, field: str, cause: str, remedy: str) -> None:
        super().__init__(f"{field}: {cause}", remedy)
        self.field = field


class NoHeaderError(UnreadableError):
    """A table has no row that names its columns."""


class WarehouseUnavailableError(TransientError):
    """The warehouse's server cannot be reached."""
