"""The published copy as a sink: a DuckDB file for analysts, whose queries block nothing."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path

from dq_assets.engines.registry import warehouse_file
from dq_assets.errors import ConfigError, DqError, StorageError, TransientError
from dq_assets.model.outputs import ExportedTable
from dq_assets.outputs.sink import Offer, Sink
from dq_assets.privacy.disclosure import public_cause
from dq_assets.runtime.context import ProjectContext, fingerprint
from dq_assets.warehouse import Session, Warehouse, contents, restores

# The journal's names for the path that was last published, and for what the warehouse then held.
_TARGET, _STATE = "(publish) to", "(publish) of"
_LAYOUT = 3  # of a copy. A copy of another layout is replaced, even if nothing else has changed


class PublishedCopy(Sink):
    """It is the whole warehouse in one piece, with the ledger that says what is proven."""

    name, title = "publish", "the published copy"
    is_required = True

    def __init__(self, context: ProjectContext, target: Path) -> None:
        super().__init__(context)
        self._target = target

    @property
    def settings(self) -> object:
        return self._target

    def takes(self, table: ExportedTable) -> bool:
        return False

    @property
    def tables(self) -> list[ExportedTable]:
        return [ExportedTable(self._target.name, "warehouse")]

    def address(self, table: ExportedTable) -> str:
        return str(self._target)

    def check_setup(self) -> None:
        """Raises if `publish` names an existing file that is not an earlier copy."""
        context, target = self.context, self._target
        if target.is_file() and target.stat().st_size and not _is_copy(context, target):
            raise ConfigError(
                f"{context.config.where('publish')}  publish: {target.name} already exists, and "
                "is not a copy that dq published.",
                "Name another file, or delete this one.",
            )

    def claim(self) -> AbstractContextManager[bool]:
        return nullcontext(True)  # `update` waits for a lock in the warehouse instead

    def update(self, offer: Offer) -> bool:
        """Replaces the copy, if the warehouse has changed since it was made."""
        context, target, marks = self.context, self._target, self.context.journal.published
        try:
            with context.warehouse.transaction(self.key) as session:
                restores.refuse_if_restored(session)
                state = fingerprint(_LAYOUT, target, contents.state(session))
                if marks.get(_STATE) != state or not target.exists():
                    self.check_setup()
                    _replace(context, session, target)
                    marks.put({_STATE: state, _TARGET: str(target)})
        except (DqError, OSError) as error:
            raise _publish_error(error, target) from error
        return True


def _publish_error(error: DqError | OSError, target: Path) -> DqError:
    if isinstance(error, ConfigError):
        return ConfigError(error.cause, error.remedy)
    if isinstance(error, restores.RestoredError):
        return restores.RestoredError(error.cause, error.remedy)
    if isinstance(error, OSError):
        return StorageError(f"cannot publish to {target}: {error.strerror}.")
    cause = f"cannot publish to {target}: {error.cause}"
    is_public = public_cause(error) == error.cause
    return StorageError(cause) if is_public else TransientError(cause, StorageError.REMEDY)


def _is_copy(context: ProjectContext, file: Path) -> bool:
    """Whether a file is a warehouse without digests that is read-only, or was last published."""
    signs = [
        not file.stat().st_mode & 0o222,
        context.journal.published.all().get(_TARGET) == str(file),
    ]
    database = _warehouse_in(context, file).database  # its own sessions migrate nothing
    try:
        with database.session(False, wait=0) as session:
            tables = session.own_tables()
    except DqError:  # it is damaged, or locked
        return all(signs)
    finally:
        database.close()
    return any(signs) and "format" in tables and not any(t.startswith("digests__") for t in tables)


def _warehouse_in(context: ProjectContext, file: Path) -> Warehouse:
    config, address = context.config, warehouse_file(file)
    return Warehouse(address, config.lock_timeout, config.memory_limit, context.journal)


def _replace(context: ProjectContext, session: Session, target: Path) -> None:
    """Writes the copy under another name, and renames it, so that no reader sees half of one."""
    from dq_assets.engines.duckdb.copy import create_copy

    target.parent.mkdir(parents=True, exist_ok=True)
    new_copy = target.with_name(f".{target.name}.new")
    for stale in (new_copy, new_copy.with_name(f"{new_copy.name}.wal")):
        _despite_read_only(stale, partial(stale.unlink, missing_ok=True))
    create_copy(new_copy)
    _fill(context, session, new_copy)
    new_copy.chmod(new_copy.stat().st_mode & 0o555)  # a writer would leave a log for the next copy
    _despite_read_only(target, partial(new_copy.replace, target))


def _fill(context: ProjectContext, session: Session, new_copy: Path) -> None:
    from dq_assets.engines.duckdb.copy import copy_public
    from dq_assets.warehouse import public_bookkeeping
    from dq_assets.warehouse.letters import public_letters
    from dq_assets.warehouse.transfer import transfer

    copy, scratch = _warehouse_in(context, new_copy), context.journal.folder
    with ExitStack() as stack:
        stack.callback(copy.release)
        if context.config.warehouse.is_file:
            (source := session).commit()
            copy_public(source, new_copy, contents.tables_behind_views(source))
            target = stack.enter_context(copy.transaction())
        else:
            source = stack.enter_context(context.warehouse.write_session())
            source.begin()  # one snapshot of all tables
            target = stack.enter_context(copy.transaction())
            transfer(source, target, scratch, is_whole=False)
        public_bookkeeping.write(source, target, scratch)
        public_letters.write(target, stack.enter_context(public_letters.read(source, scratch)))
        target.run("COMMIT; CHECKPOINT")


def _despite_read_only(file: Path, remove: Callable[[], object]) -> None:
    """Calls `remove`. Windows neither deletes nor replaces a file until it is made writable."""
    try:
        remove()
    except PermissionError:
        mode = file.stat().st_mode
        file.chmod(mode | 0o200)
        try:
            remove()
        except PermissionError:
            file.chmod(mode)
            raise
