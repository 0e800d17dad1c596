"""`dq.drafted.json`: the tables and columns that `dq init` last saw, kept beside `dq.yaml`.

If a name is in this file and not in `dq.yaml`, the user removed it. dq never adds it again.
"""

import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from dq_assets.config.document import read_document
from dq_assets.model.findings import SourceTable

Drafted = dict[str, list[str]]  # the columns of one source, by table


def drafted_before(project_file: Path, others: Collection[str]) -> Drafted:
    """Returns what `dq init` last saw in a source.

    `others` names the project's other sources. Any other name in the file is taken for an earlier
    name of this source.
    """
    drafted: Drafted = {}
    for source, tables in _read(project_file).items():
        drafted |= tables if source not in others else {}
    return drafted


def columns_by_table(tables: Sequence[SourceTable]) -> Drafted:
    return {str(table): sorted(table.columns) for table in tables}


def remember(project_file: Path, sources: Mapping[str, Drafted], kept: Collection[str]) -> None:
    """Records these sources as they are now. Of the others, only those in `kept` stay."""
    earlier = {name: tables for name, tables in _read(project_file).items() if name in kept}
    text = json.dumps({**earlier, **sources}, indent=1, sort_keys=True, ensure_ascii=False)
    project_file.with_suffix(".drafted.json").write_text(f"{text}\n", "utf-8")


def _read(project_file: Path) -> dict[str, Drafted]:
    path = project_file.with_suffix(".drafted.json")
    return dict(read_document(path).data) if path.exists() else {}
