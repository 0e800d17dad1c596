"""Brings `dq.yaml` in step with its sources, for `dq init --update`.

It mends what was renamed or dropped (`mending.py`), and then adds what is new (`adopting.py`).
"""

import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass

from dq_assets.config import load_config
from dq_assets.config.declarations import Declarations
from dq_assets.config.drift import sources_with_tables
from dq_assets.errors import SourceChangedError, UsageError
from dq_assets.extract.catalog import Catalog, read_catalog
from dq_assets.extract.connections import Connections
from dq_assets.model.elements import Source
from dq_assets.runtime.context import ProjectContext
from dq_assets.scaffold.databases.adopting import Adopter
from dq_assets.scaffold.databases.drafted import drafted_before, remember
from dq_assets.scaffold.databases.fates import Fates
from dq_assets.scaffold.databases.mending import SourceMender, mend_dependents
from dq_assets.scaffold.databases.sources import Choice, names_in_use
from dq_assets.scaffold.editing import ProjectFile
from dq_assets.scaffold.writing import all_or_nothing


@dataclass(frozen=True)
class Update:
    changes: list[str]  # a sentence for each, and for each that was not made
    leftovers: list[str]  # the removed elements whose rows the warehouse still has
    rekeyed: list[str]  # the entries that have another key


def update(context: ProjectContext, wanted: Sequence[str], unwanted: Sequence[str]) -> Update:
    """Edits `dq.yaml`, or raises and leaves it as it is. The globs choose among new tables."""
    if not (sources := sources_with_tables(context.config)):
        raise UsageError(
            "no source has a `tables:` entry.",
            "Declare a table under `tables:`, or run `dq init --from URL`.",
        )
    catalogs = [_read(context, source) for source in sources]
    config, file = context.config, ProjectFile(context.config.path)
    spec = Declarations(config.document).spec
    with all_or_nothing(config.path), closing(Connections()) as connections:
        menders = []
        for catalog in catalogs:
            drafted = drafted_before(config.path, config.sources.keys() - {catalog.source.name})
            menders.append(SourceMender(file, spec, Fates(config, catalog, connections), drafted))
        changes = [change for mender in menders for change in mender.mend()]
        changes += mend_dependents(file, spec, menders)
        mended = file.trial(lambda path: load_config(path, config.seen))
        removed = [name for name in config.elements if name not in mended.elements]
        taken = names_in_use(context)
        for mender in menders:
            adopter = Adopter(file, mended, mender, _known(context, mender))
            changes += adopter.adopt(taken, Choice(wanted, unwanted))
            changes += mender.unproven(adopter.added)
        file.save(check=lambda path: load_config(path, config.seen))
        remember(
            config.path, {m.fates.catalog.source.name: m.met() for m in menders}, config.sources
        )
    _forget_gone(context, menders)
    rekeyed = [entry.name for mender in menders for entry in mender.entries if entry.has_new_key]
    return Update(changes, [*filter(context.ledger().__contains__, removed)], rekeyed)


def _read(context: ProjectContext, source: Source) -> Catalog:
    """Reads a source's catalog and records it. Raises if it is not the database that was synced."""
    catalog, ledger = read_catalog(source, context.config.path.parent), context.ledger()
    own = (e for e in context.config.elements.values() if e.source.name == source.name)
    before = [found for e in own if e.name in ledger and (found := ledger[e.name].source)]
    if before and not any(identity.is_same(catalog.identity) for identity in before):
        raise SourceChangedError(source.name, before[0].location, catalog.identity.location)
    context.follow_source(source.name)
    return catalog


def _known(context: ProjectContext, mender: SourceMender) -> dict[str, set[str]]:
    """The columns that `dq init` has met or a sync has read, in lower case, by table."""
    known = {table: set(map(str.lower, columns)) for table, columns in mender.drafted.items()}
    for _, parts, columns in _declared(context, mender):
        if table := mender.fates.table(parts):
            known.setdefault(str(table), set()).update(columns)
    for entry in mender.entries:
        known.setdefault(str(entry.table), set()).update(map(str.lower, mender.before(entry)))
    return known


def _forget_gone(context: ProjectContext, menders: Sequence[SourceMender]) -> None:
    """Forgets that names which are gone were once read. If one comes back, it is new."""
    for mender in menders:
        for key, parts, columns in _declared(context, mender):
            table = mender.fates.present(parts)
            present = {column.name.lower() for column in table.columns} if table else set()
            if not table:
                context.journal.declared.remove(key)
            elif not present.issuperset(columns):
                context.journal.declared.put({key: sorted(present.intersection(columns))})


def _declared(
    context: ProjectContext, mender: SourceMender
) -> list[tuple[str, list[str], list[str]]]:
    """The journal's notes of what syncs have read: each key, with its table and columns."""
    others = context.config.sources.keys() - {mender.fates.catalog.source.name}
    notes = (
        (key, json.loads(key), columns) for key, columns in context.journal.declared.all().items()
    )
    return [
        (key, parts, columns) for key, (source, *parts), columns in notes if source not in others
    ]
