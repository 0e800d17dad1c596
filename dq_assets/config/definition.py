"""Tells whether an element is still defined as it was when its table was written."""

import hashlib
import json
from collections.abc import Mapping

from dq_assets import queries
from dq_assets.model.elements import Element
from dq_assets.model.feeds import FeedSummary
from dq_assets.model.ledger import Definition


def definition_of(element: Element) -> Definition:
    schemas = [element.schema.document, *element.schema.referred.values()] if element.schema else []
    spelled = sorted(json.dumps(schema, sort_keys=True, default=repr) for schema in schemas)
    source = [element.source.name, element.source.zone.key]
    rules = json.dumps([element.kind, element.cardinality, source, spelled])
    return Definition(element.query, hashlib.sha256(rules.encode()).hexdigest()[:16])


def is_redefined(element: Element, stored: Definition) -> bool:
    engine = element.source.address.dialect
    same_rules = stored.rules == definition_of(element).rules
    return not (same_rules and queries.same_query(stored.query, element.query, engine))


def feeds_read(element: Element) -> list[str]:
    """The feeds and manifest sets whose tables an element's query may read."""
    if not (tables := element.source.own_tables):
        return []
    read = queries.tables_read(element.query, element.source.address.dialect)
    named = {parts[-1].lower() for parts in read}
    return [table for table in tables if table.lower() in named or not named]


def inputs_of(element: Element, feed_summaries: Mapping[str, FeedSummary]) -> str:
    """A text that changes with each delivery or replay to the feeds that an element reads."""
    read = (feed_summaries[name] for name in feeds_read(element) if name in feed_summaries)
    return "; ".join(f"{one.latest} {sum(day.landed for day in one.days)}" for one in read)
