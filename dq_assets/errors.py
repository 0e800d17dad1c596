"""Every error that dq-assets raises on purpose. Each states its cause and its remedy."""


class DqError(Exception):
    """The base of all errors here. The text is fit to show: short, and free of secrets."""

    seen_by_probe = False  # whether it shows without reading any rows

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(cause, remedy)
        self.cause = cause
        self.remedy = remedy

    def __str__(self) -> str:
        return f"{self.cause}\n{self.remedy}".strip()

    @staticmethod
    def of(error: Exception) -> "DqError":
        """Any error as one of ours."""
        if isinstance(error, DqError):
            return error
        return DqError(
            f"dq-assets met an unexpected {type(error).__name__}: {str(error)[:300]}",
            "Run again with --debug, and report what it shows.",
        )


class UsageError(DqError):
    """A command or call asked for something that makes no sense."""


class ConfigError(UsageError):
    """`dq.yaml`, or a file that it names, holds a mistake."""


class TransientError(DqError):
    """A failure that passes by itself, so the work is retried with backoff."""


class PermanentError(DqError):
    """A failure that lasts until somebody mends something."""


class SourceUnavailableError(TransientError):
    """The source cannot be read for now, whatever the query."""


class SourceRefusedError(PermanentError):
    """The source turns the connection down: a wrong password, database or file."""


class SourceTimeoutError(TransientError):
    """A statement ran past the source's `timeout`."""

    def __init__(self, seconds: float) -> None:
        super().__init__(
            f"the source did not finish within {seconds:g} s.",
            "If the query needs longer, raise the source's `timeout`.",
        )


class QueryError(PermanentError):
    """The source refuses the query, or its result is not the shape of an element."""

    def __init__(
        self, cause: str, remedy: str = "Mend the query or the source; the next run catches up."
    ) -> None:
        super().__init__(cause, remedy)


class WarehouseBusyError(TransientError):
    """Another process held the warehouse for longer than `lock_timeout`."""


class StorageError(TransientError):
    """The warehouse or a scratch file could not be written, as on a full disk."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause, "Check the disk's free space and permissions, then run again.")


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
    """An element's digests were made in another way than this release makes them."""

    def __init__(self) -> None:
        super().__init__("its digests are outdated")


class SupersededError(TransientError):
    """Another process wrote the element after our snapshot began."""

    def __init__(self) -> None:
        super().__init__("another process keeps writing this element.", "Run again when it ends.")


class ShrinkError(PermanentError):
    """The table would lose more rows than `max_delete` allows."""

    def __init__(self, element: str, before: int, after: int, example: str | None) -> None:
        invalid = f" Some rows are invalid; for example, {example}." if example else ""
        super().__init__(
            f"the shrink guard refuses to go from {before:,} rows to {after:,}.{invalid}",
            f"Check the source. If the loss is right, run `dq resync {element} --force`.",
        )
        self.before = before
        self.after = after


class HaltError(PermanentError):
    """An element with `on_invalid: halt` met invalid rows."""

    def __init__(self, valid: int, invalid: int, example: str | None) -> None:
        rows = "1 row is" if invalid == 1 else f"{invalid:,} rows are"
        such = f"; for example, {example}" if example else ""
        super().__init__(
            f"{rows} invalid and on_invalid is halt{such}.",
            "The rows are in dead_letters. Mend them in the source; the next run catches up.",
        )
        self.valid = valid
        self.invalid = invalid


class UnreadableError(PermanentError):
    """No record of a file can be trusted: it is damaged, has no header, or is ambiguous."""


class WarehouseUnavailableError(TransientError):
    """The warehouse's server cannot be reached."""
