"""Keeps the published copy current: a DuckDB file for analysts, whose queries block nothing."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from dq_assets.engines.registry import warehouse_file
from dq_assets.errors import ConfigError, DqError, StorageError, TransientError
from dq_assets.model.outcomes import Failure
from dq_assets.model.problems import PUBLISH, LastFailure
from dq_assets.outputs.lake import update_lake
from dq_assets.privacy.disclosure import public_cause
from dq_assets.runtime.context import ProjectContext, fingerprint
from dq_assets.warehouse import Session, Warehouse, contents, ledger, restores

_TARGET = f"{PUBLISH} to"  # the journal's name for the path that was last published
_LAYOUT = 3  # of a copy. A copy of another layout is replaced, even if nothing else has changed


def publish(context: ProjectContext) -> None:
    """What follows every change: updates the lake and the published copy."""
    try:
        publish_copy(context)
    except DqError:
        update_lake(context)
        raise
    update_lake(context)


def publish_copy(context: ProjectContext) -> None:
    """Replaces the copy, if the warehouse has changed since it was made."""
    target, journal = context.config.publish, context.journal
    if target is None or not context.warehouse.exists():
        return
    try:
        with context.warehouse.transaction(PUBLISH) as session:
            restores.refuse_if_restored(session)
            state = fingerprint(_LAYOUT, target, contents.state(session))
            if journal.published.all().get(PUBLISH) != state or not target.exists():
                refuse_unmanaged(context)
                _replace(context, session, target)
                journal.published.put({PUBLISH: state, _TARGET: str(target)})
        journal.last_failures.remove(PUBLISH)
    except (DqError, OSError) as error:
        failure = _publish_error(error, target)
        journal.record_failure(PUBLISH, LastFailure(Failure.of(failure), context.now(), False))
        raise failure from error
    finally:
        context.warehouse.release()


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


def refuse_unmanaged(context: ProjectContext) -> None:
    """Raises if `publish` names an existing file that is not an earlier copy."""
    target = context.config.publish
    if target and target.is_file() and target.stat().st_size and not _is_copy(context, target):
        where = context.config.where("publish")
        raise ConfigError(
            f"{where}  publish: {target.name} is not a copy that we made.",
            "Name another file, or delete this one.",
        )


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
            copy_public(source, new_copy, ledger.storages(source))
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
