"""Finds the rows of a sheet that were edited after their dead letters had been replayed.

Such an edit cannot be loaded, since a dead letter is replayed only once. The edit must be reported,
and not skipped as if the same row had been sent twice.
"""

from collections.abc import Sequence

import pyarrow as pa

from dq_assets.ingest.context import IngestContext
from dq_assets.ingest.replay import FixedRecord, read_fixed
from dq_assets.model.feeds import Feed
from dq_assets.warehouse.feeds import landing


def differing(context: IngestContext, feed: Feed, letters: Sequence[FixedRecord]) -> set[str]:
    """Returns the ids of the dead letters whose new fix is valid, but unlike the loaded row."""
    name, validator = feed.inbox.name, context.validator(feed)
    deliveries = [*{letter.delivery.received_at: letter.delivery for letter in letters}.values()]
    with context.project.warehouse.transaction(name) as session:  # which is rolled back
        table = landing.prepare_table(session, name, feed.columns, has_extras=True)
        stored = set[str]().union(*(landing.replayed_ids(session, d) for d in deliveries))
        records, _ = read_fixed(session, feed, [x for x in letters if x.id in stored], context)
        ids, validated = [*records], validator.validate([*records.values()])
        schema = validator.staged_schema(pa.field("line", pa.int64()))
        rows = pa.table([[*validated.valid], *validated.columns], schema=schema)
        same = landing.HashedRecords(table, rows, ()).repeated_lines(deliveries)
    return {ids[position] for position in validated.valid if position not in same}
