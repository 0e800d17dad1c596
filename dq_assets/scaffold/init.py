"""Writes a new project or adds a source to one, for `dq init`."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from dq_assets.config import Config, load_config
from dq_assets.config.declarations import Declarations
from dq_assets.config.drift import sources_with_tables
from dq_assets.config.urls import parse_url
from dq_assets.errors import DqError, UsageError
from dq_assets.model.elements import Address
from dq_assets.runtime.context import ProjectContext
from dq_assets.scaffold.databases.drafted import columns_by_table, remember
from dq_assets.scaffold.databases.sources import (
    Choice,
    NewSource,
    draft_source,
    identify,
    names_in_use,
    url_to_write,
)
from dq_assets.scaffold.editing import ProjectFile
from dq_assets.scaffold.project_file import (
    STARTER,
    entry_lines,
    left_out_lines,
    project_text,
    source_lines,
)
from dq_assets.scaffold.writing import all_or_nothing, append_lines

_IGNORED = (".env", ".dq/", "*.duckdb", "*.duckdb.*")


def start_project(path: Path) -> None:
    """Writes a `dq.yaml` that has only an example, in comments."""
    if path.exists():
        raise UsageError(
            f"{path} exists, and is left as it is.",
            "To add a source, use --from. To add the new tables of its sources, use --update. For "
            "a new project, name another folder with --project.",
        )
    with all_or_nothing(path):
        _prepare_folder(path.parent)
        path.write_text(STARTER, "utf-8")


def add_source(
    path: Path,
    url: str,
    tables: Sequence[str] = (),
    exclude: Sequence[str] = (),
    follow: bool = False,
) -> NewSource:
    """Adds the database at `url` to the `dq.yaml` at `path`, or starts a project there.

    Args:
        tables: Globs of the tables to take. By default all are taken.
        exclude: Globs of the tables to leave out.
        follow: Have the source follow those tables, and draft no entries for them.
    """
    address, choice = parse_url(url, Path.cwd()), Choice(tables, exclude, follow)
    if path.exists():
        return _add_to(ProjectContext(path), address, choice)
    source = draft_source(address, choice)
    with all_or_nothing(path):
        _prepare_folder(path.parent)
        declared = source_lines(source, url_to_write(address, source.name, path.parent))
        _remember(path, source, ())
        path.write_text(project_text(declared, None if follow else source.draft), "utf-8")
        load_config(path)
    return source


def _prepare_folder(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    append_lines(folder / ".gitignore", _IGNORED)
    if not (schema := folder / "dq.schema.json").exists():
        schema.write_bytes((files("dq_assets") / "dq.schema.json").read_bytes())


def _remember(path: Path, source: NewSource, others: Collection[str]) -> None:
    if not source.follow:
        remember(path, {source.name: columns_by_table(source.catalog.readable)}, others)


def _add_to(context: ProjectContext, address: Address, choice: Choice) -> NewSource:
    config, path = context.config, context.config.path
    _refuse_known(config, address)
    taken = names_in_use(context) | {*context.ledger()}  # a leftover has another source's rows
    source = draft_source(address, choice, config.sources, taken)
    file, default = ProjectFile(path), _implied_source(config)
    if default:
        file.put(["defaults", "source"], default)
    is_only = not (default or config.sources or Declarations(config.document).spec.defaults.source)
    with all_or_nothing(path):
        url = url_to_write(address, source.name, path.parent)
        file.add(["sources"], source_lines(source, url))
        named = None if is_only else source.name
        file.add_all(["tables"], [entry_lines(table, named) for table in source.draft.tables])
        file.add_comments(left_out_lines(source.draft, f" of {source.name}"))
        _remember(path, source, config.sources)
        file.save(check=lambda draft: load_config(draft, config.seen))
    source.default = default
    return source


def _implied_source(config: Config) -> str | None:
    """The source that entries need not name today, and would have to beside another."""
    if Declarations(config.document).spec.defaults.source:
        return None
    if not config.sources:
        return "warehouse" if config.elements else None
    return next(iter(config.sources)) if len(config.sources) == 1 else None


def _refuse_known(config: Config, address: Address) -> None:
    """Raises if a source is that database already, even by another URL."""
    alike = [s for s in config.sources.values() if s.address.engine == address.engine]
    new = identify(address) if alike else None
    for source in alike:
        is_same = source.address.location == address.location
        with suppress(DqError):  # a source that is down is known by its URL alone
            is_same = is_same or bool(new and identify(source.address).is_same(new))
        if is_same:
            remedy = "Declare its tables under `tables:`, or give it `follow: ['*']`."
            if source in sources_with_tables(config):
                remedy = (
                    "Run `dq init --update` to add its new tables. To add a table that the "
                    "source's `ignore` lists, declare it under `tables:`."
                )
            raise UsageError(f"this database is already the source {source.name}.", remedy)
