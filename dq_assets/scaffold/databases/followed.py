"""Sums up what a followed source will give, for `dq init --follow`."""

from dataclasses import dataclass

from dq_assets.model.elements import Element
from dq_assets.runtime.context import ProjectContext


@dataclass(frozen=True)
class Followed:
    tables: int
    columns: int
    notes: dict[str, list[str]]  # the tables and columns that the user should know of, by heading


def followed_in(context: ProjectContext, source: str) -> Followed:
    if source not in context.config.seen:
        context.follow_source(source)
    config = context.config
    anchors = [e for e in config.elements.values() if e.is_table and e.source.name == source]
    seen = {table.name_here: table for table in config.seen[source].tables}
    notes: dict[str, list[str]] = {}
    for anchor in anchors:
        for column in (column for column in seen[anchor.name].columns if column.withheld):
            heading = f"Not copied (it {column.withheld})"
            notes.setdefault(heading, []).append(f"{anchor.name}.{column.name}")
    for table in (table for table in seen.values() if table.withheld):
        notes.setdefault(f"Not copied (it {table.withheld})", []).append(str(table.path))
    notes["Sensitive"] = [name for anchor in anchors for name in _sensitive(anchor)]
    notes["Copied as they are, with no key"] = [a.name for a in anchors if not a.key_width]
    paths = ((str(seen[anchor.name].path), anchor.name) for anchor in anchors)
    notes["Renamed in the warehouse"] = [
        f"{path} is {name}" for path, name in paths if path != name
    ]
    return Followed(len(anchors), sum(a.key_width + len(a.value_members) for a in anchors), notes)


def _sensitive(anchor: Element) -> list[str]:
    if anchor.has_sensitive_id:
        return [f"all of {anchor.name}"]
    return [member.name for member in anchor.value_members if member.sensitive]
