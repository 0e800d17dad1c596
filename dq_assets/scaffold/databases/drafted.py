"""`dq.drafted.json`: the tables and columns that `dq init` has met, kept beside `dq.yaml`.

One that is in this file and not in `dq.yaml` was removed by the user, and is never added again.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from dq_assets.config.document import read_document
from dq_assets.model.findings import SourceTable

Drafted = dict[str, dict[str, list[str]]]  # the columns, by source and table


def drafted_before(project_file: Path) -> Drafted:
    path = project_file.with_suffix(".drafted.json")
    return dict(read_document(path).data) if path.exists() else {}


def remember(project_file: Path, catalogs: Mapping[str, Sequence[SourceTable]]) -> None:
    drafted = drafted_before(project_file)
    for source, tables in catalogs.items():
        known = drafted.setdefault(source, {})
        known |= {str(t): sorted({*t.columns, *known.get(str(t), ())}) for t in tables}
    text = json.dumps(drafted, indent=1, sort_keys=True, ensure_ascii=False)
    project_file.with_suffix(".drafted.json").write_text(f"{text}\n", "utf-8")
