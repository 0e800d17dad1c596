"""Readers that turn files, as people really save them, into records with line numbers."""

from collections.abc import Iterator
from pathlib import Path

from dq_assets.ingest.formats.content import format_of, require_modest_gzip, unreadable_as
from dq_assets.ingest.formats.records import Batch, ReadOptions

__all__ = ["Batch", "ReadOptions", "read_records"]


def read_records(path: Path, options: ReadOptions) -> Iterator[Batch]:
    """Reads a file in any format. Raises `UnreadableError` if no record of it can be trusted."""
    from dq_assets.ingest.formats import delimited, json_documents, parquet, xlsx
    from dq_assets.ingest.formats.footer import checked_at_end

    kind = format_of(path)
    readers = {
        "CSV": delimited.read,
        "JSON": json_documents.read,
        "JSON Lines": json_documents.read,
        "Parquet": parquet.read,
    }
    with unreadable_as(kind):
        require_modest_gzip(path)
        if kind == "xlsx":  # each sheet may have a total
            yield from xlsx.read(path, options)
        else:
            yield from checked_at_end(lambda: readers[kind](path, options), options)
