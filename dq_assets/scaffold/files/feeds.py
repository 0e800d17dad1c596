"""Declares a feed from a sample file, for `dq init --feed`."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dq_assets.config.declarations import Declarations, check_name
from dq_assets.config.document import read_document
from dq_assets.config.loader import FILE_NAME, find_file
from dq_assets.errors import UsageError
from dq_assets.extract.catalog import snake
from dq_assets.outputs.schemas import schema_text
from dq_assets.scaffold.editing import ProjectFile
from dq_assets.scaffold.files.inference import Inferred, infer, project_zone
from dq_assets.scaffold.init import start_project
from dq_assets.scaffold.project_file import flow


@dataclass(frozen=True)
class NewFeed:
    name: str
    inbox: str  # its folder, relative to the project
    schema_file: str
    inferred: Inferred


def add_feed(path: Path, sample: Path, name: str | None, given: Mapping[str, Any]) -> NewFeed:
    """Adds the feed to the `dq.yaml` at `path`, or starts a project there. Overwrites nothing."""
    folder, name = path.parent, name or _name_for(sample)
    check_name(name, reserved=name.lower() == "dead_letters")
    feed = NewFeed(
        name, f"inbox/{name}", f"schemas/{name}.json", infer(sample, given, project_zone(path))
    )
    if (folder / feed.schema_file).exists() or name.lower() in _names_in(path):
        raise UsageError(
            f"the project already has a schema file or an asset named {name}.",
            "Give the feed another --name.",
        )
    if path.name == FILE_NAME and not path.exists():
        start_project(path)
    project = ProjectFile(find_file(path))
    settings = [
        f"path: {feed.inbox}/*",
        f"schema: {feed.schema_file}",
        *feed.inferred.setting_lines,
    ]
    project.add(["feeds"], [f"{flow(name)}:", *(f"  {line}" for line in settings)])
    for made in (feed.inbox, "schemas"):
        (folder / made).mkdir(parents=True, exist_ok=True)
    (folder / feed.schema_file).write_text(schema_text(feed.inferred.schema) + "\n", "utf-8")
    project.save()
    return feed


def _name_for(sample: Path) -> str:
    """Names a feed after its file, without any numbers: `Sales 2026-04.csv` gives `sales`."""
    words = snake(sample.name.partition(".")[0]).split("_")
    name = "_".join(word for word in words if not re.fullmatch(r"(?:\d.*)?", word))
    return name[:54] or "records"


def _names_in(path: Path) -> set[str]:
    if not path.exists():
        return set()
    spec = Declarations(read_document(path)).spec
    columns = (
        column.name or f"{table}__{name}"
        for table, entry in spec.tables.items()
        for name, column in entry.columns.items()
    )
    sections = (spec.tables, spec.anchors, spec.attributes, spec.links, spec.feeds, spec.manifests)
    return {name.lower() for names in (*sections, columns) for name in names}
