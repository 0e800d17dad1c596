"""Moves a DuckDB warehouse into the one that `dq.yaml` now names."""

from pathlib import Path

from dq_assets.engines.registry import engine_of, warehouse_file
from dq_assets.errors import UsageError
from dq_assets.maintenance.views import refresh_views
from dq_assets.runtime.context import ProjectContext
from dq_assets.warehouse import Warehouse, contents
from dq_assets.warehouse.transfer import transfer


def move(context: ProjectContext, old_file: Path) -> dict[str, int]:
    """Copies the file in one transaction, and returns the rows of each table. The file is kept."""
    if ":/" in old_file.as_posix()[2:]:  # a URL, which may hold a password
        raise UsageError("only a file can be moved.", "Name the DuckDB file, and not a URL.")
    config, old_address = context.config, warehouse_file(old_file.resolve())
    if old_address == config.warehouse:
        raise UsageError(
            f"{old_file} is still the warehouse.",
            "First set `warehouse` in dq.yaml to the new URL.",
        )
    if not old_file.is_file():
        raise UsageError(f"there is no warehouse in {old_file}.", "Name the DuckDB file.")
    reserved = engine_of(config.warehouse).reserved_names
    old = Warehouse(
        old_address, config.lock_timeout, config.memory_limit, context.journal, config.environment
    )
    try:
        with old.read() as source:
            if source is None:
                raise UsageError(f"there is no warehouse in {old_file}.", "Name the DuckDB file.")
            if not all(contents.has_digests(source)):
                raise UsageError(
                    f"{old_file} is a published copy, which lacks the row digests that a "
                    "warehouse needs.",
                    "Name the warehouse's own DuckDB file.",
                )
            context.journal.store.make_folder()
            with context.warehouse.transaction(*context.named()) as target:
                if contents.known_names(target):
                    raise UsageError(
                        "the new warehouse is in use already.", "Use an empty database."
                    )
                counts = transfer(
                    source, target, context.journal.folder, is_whole=True, reserved=reserved
                )
                context.warehouse.commit_intake(target)
        context.recall_sources()
        refresh_views(context)
    finally:
        context.warehouse.release()
    return counts
