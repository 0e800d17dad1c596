"""Moves a DuckDB warehouse into the one that `dq.yaml` now names."""

from pathlib import Path

from dq_assets.errors import UsageError
from dq_assets.model.elements import Address
from dq_assets.project.site import Site
from dq_assets.warehouse import Warehouse
from dq_assets.warehouse.transfer import transfer


def move(site: Site, old_file: Path) -> dict[str, int]:
    """In one transaction. The old file keeps its tables."""
    if ":/" in old_file.as_posix()[2:]:  # a URL, which may hold a password
        raise UsageError("only a file can be moved.", "Name the DuckDB file, and not a URL.")
    config, old_address = site.config, Address("duckdb", str(old_file.resolve()))
    if old_address == config.warehouse:
        raise UsageError(f"{old_file} is still the warehouse.", "Put the new URL in dq.yaml first.")
    if not old_file.is_file():
        raise UsageError(f"there is no warehouse in {old_file}.", "Name the DuckDB file.")
    old = Warehouse(
        old_address, config.lock_timeout, config.memory_limit, site.journal, config.environment
    )
    try:
        old.upgrade()
        with old.visiting() as source:
            if source is None:
                raise UsageError(f"there is no warehouse in {old_file}.", "Name the DuckDB file.")
            if not all(old.digested(source)):
                raise UsageError(
                    f"{old_file} has no digests, so it is a published copy.", "Name the warehouse."
                )
            site.journal.notes.make_folder()
            with site.warehouse.changing(*site.named()) as target:
                if target.rows("SELECT 1 FROM _dq.elements UNION SELECT 1 FROM _dq.deliveries"):
                    raise UsageError(
                        "the new warehouse is in use already.", "Use an empty database."
                    )
                source.run("SET TimeZone = 'UTC'")
                counts = transfer(source, target, site.warehouse, site.journal.folder, True)
                site.warehouse.commit_intake(target)
    finally:
        site.warehouse.release()
    return counts
