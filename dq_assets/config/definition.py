"""Tells whether an element is still defined as it was when its table was written."""

import hashlib
import json
from collections.abc import Mapping

from dq_assets import queries
from dq_assets.model.deliveries import FeedSummary
from dq_assets.model.elements import Element
from dq_assets.model.ledger import Definition, Entry


def definition_of(element: Element) -> Definition:
    """Returns the query and a hash of the other rules. The ledger stores both."""
    schemas = [element.schema.document, *element.schema.referred.values()] if element.schema else []
    serialized = sorted(json.dumps(schema, sort_keys=True, default=repr) for schema in schemas)
    source = [element.source.name, element.source.zone.key]
    rules: list[object] = [element.kind, element.cardinality, source, serialized]
    if element.table:
        rules.append([element.table.name, *sorted(element.column.unset if element.column else ())])
    if any(hidden := element.hidden[: element.width]):
        rules.append(hidden)  # so that its dead letters are written again, without those values
    return Definition(element.query, hashlib.sha256(json.dumps(rules).encode()).hexdigest()[:16])


def is_redefined(element: Element, stored: Definition) -> bool:
    dialect = element.source.address.dialect
    same_rules = stored.rules == definition_of(element).rules
    return not (same_rules and queries.same_query(stored.query, element.query, dialect))


def has_members(table: Element, entry: Entry) -> bool:
    """Whether the stored rows have just the members that `table` has, as these are now defined."""
    stored = entry.members or ()
    if len(stored) != len(table.members) or not has_starred(table, entry):
        return False
    return not any(
        member.name != known.element or is_redefined(member, known.definition)
        for member, known in zip(table.members, stored, strict=True)
    )


def has_starred(table: Element, entry: Entry) -> bool:
    """Whether the stored rows have just the columns that `*` now takes, marked as they now are."""
    taken = ((m.column.name, m.sensitive) for m in table.starred if m.column and m.has_value)
    return list(taken) == [(starred.name, starred.is_sensitive) for starred in entry.starred]


def lacks_history(element: Element, entry: Entry) -> bool:
    """Whether an element asks for a history that is not in step, or for changes not yet begun."""
    lacks_changes = element.changes and not entry.has_changes
    return lacks_changes or (element.history and element.name not in entry.histories)


def feeds_read(element: Element) -> list[str]:
    """Returns the feeds and manifest sets whose tables an element's query may read."""
    if not (tables := element.source.intake_tables):
        return []
    read = queries.tables_read(element.query, element.source.address.dialect)
    named = {parts[-1].lower() for parts in read}
    return [table for table in tables if table.lower() in named or not named]


def inputs_of(element: Element, feed_summaries: Mapping[str, FeedSummary]) -> str:
    """Returns text that changes with each delivery or replay to the feeds an element reads."""
    feeds = (feed_summaries[name] for name in feeds_read(element) if name in feed_summaries)
    return "; ".join(f"{feed.latest} {sum(day.landed for day in feed.days)}" for feed in feeds)
