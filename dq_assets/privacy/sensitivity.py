"""Works out which elements hold sensitive values, from the few that say so."""

import re
from collections.abc import Collection, Mapping
from dataclasses import replace

from dq_assets import queries
from dq_assets.model.elements import Element
from dq_assets.model.feeds import Intake


def with_sensitivity(
    elements: Mapping[str, Element], intakes: Mapping[str, Intake]
) -> dict[str, Element]:
    """Passes `sensitive` on from a feed to its readers, and from a table to its columns.

    A column whose `sql` names a sensitive column is sensitive too.
    The ids of a sensitive anchor are sensitive in each attribute and link that has them.
    """
    feeds = {name for name, intake in intakes.items() if intake.inbox.sensitive}
    marked = {name for name, e in elements.items() if e.sensitive or (feeds and _reads(e, feeds))}
    if not marked:
        return dict(elements)
    marked |= {name for table in elements.values() for name in _computed_from(marked, table)}

    def resolved(element: Element) -> Element:
        is_marked = not marked.isdisjoint([element.name, element.synced_with])
        is_only_ids = element.kind != "attribute" and not element.column
        id_ = element.anchor in marked or (
            is_marked and (is_only_ids or element.source.is_warehouse)
        )
        value = is_marked or not marked.isdisjoint(element.anchors[1:])
        members = tuple(map(resolved, element.members))
        return replace(element, has_sensitive_id=id_, sensitive=value, members=members)

    done = {name: resolved(element) for name, element in elements.items()}
    reading = {element.synced_with for element in done.values() if any(element.hidden)}

    def flagged(element: Element) -> Element:
        members = tuple(map(flagged, element.members))
        return replace(element, reads_sensitive=element.synced_with in reading, members=members)

    return {name: flagged(element) for name, element in done.items()}


def _reads(element: Element, feeds: Collection[str]) -> bool:
    named = queries.table_names(element.query, element.source.address.dialect)
    return element.source.is_warehouse and (not named or any(f.lower() in named for f in feeds))


def _computed_from(marked: Collection[str], table: Element) -> list[str]:
    """The members of a table whose `sql` names a marked column."""
    columns = {member.name: member.column for member in table.members if member.column}
    names = [
        re.escape(c.name) for name, c in columns.items() if name in marked and not c.expression
    ]
    mention = re.compile(rf"(?<!\w)({'|'.join(names)})(?!\w)", re.IGNORECASE)
    return [name for name, c in columns.items() if names and mention.search(c.expression or "")]
