"""Tells whether an element is still defined as it was when its table was written."""

import hashlib
import json

from dq_assets import queries
from dq_assets.model.elements import Element
from dq_assets.model.ledger import Definition


def definition_of(element: Element) -> Definition:
    schemas = [element.schema.document, *element.schema.referred.values()] if element.schema else []
    spelled = sorted(json.dumps(schema, sort_keys=True, default=repr) for schema in schemas)
    source = [element.source.name, element.source.zone.key]
    rules = json.dumps([element.kind, element.cardinality, source, spelled])
    return Definition(element.query, hashlib.sha256(rules.encode()).hexdigest()[:16])


def is_redefined(element: Element, stored: Definition) -> bool:
    engine = element.source.address.engine
    same_rules = stored.rules == definition_of(element).rules
    return not (same_rules and queries.same_query(stored.query, element.query, engine))
