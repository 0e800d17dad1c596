"""Finds orphans: the ids in an attribute or link that are missing from its anchors."""

from collections.abc import Mapping, Sequence

from dq_assets.model.elements import Column, Element
from dq_assets.model.ledger import Entry
from dq_assets.warehouse.store import Session, quote

EXAMPLES = 100


def same_id(table: str, column: Column, other_table: str, other: Column) -> list[str]:
    """SQL for two columns of ids, in a form that can be compared."""
    ids = [f"{table}.{quote(column.name)}", f"{other_table}.{quote(other.name)}"]
    is_alike = column.type == other.type or (column.is_integer and other.is_integer)
    if is_alike:
        return ids
    texts = [f"CAST({id_} AS TEXT)" for id_ in ids]  # a cast to either type could overflow
    if column.is_number and other.is_number:  # 1.50 is 1.5, and 1.00 is 1
        return [rf"regexp_replace({text}, '(\.\d*[1-9])0+$|\.0+$', '\1')" for text in texts]
    return texts


def find_orphans(
    session: Session, element: Element, ledger: Mapping[str, Entry]
) -> tuple[int, tuple[str, ...], float]:
    """Returns the number of orphans, the lowest ones, and the share of anchor ids that are used."""
    orphans, examples, coverage = 0, list[str](), 1.0
    entry = ledger[element.name]
    for end, anchor in enumerate(ledger[name] for name in element.anchors):
        columns = [entry.columns[position] for position in element.ends[end]]
        is_stored_together = end == 0 and entry.storage and entry.storage == anchor.storage
        count, lowest = (0, []) if is_stored_together else _orphans(session, entry, columns, anchor)
        orphans += count
        examples += lowest
        if end == 0 and anchor.table_checksum.rows:
            used = entry.table_checksum.rows
            if 0 not in element.unique:
                id_ = quote(columns[0].name)
                [(used,)] = session.rows(f"SELECT count(DISTINCT {id_}) FROM {quote(element.name)}")
            coverage = (used - count) / anchor.table_checksum.rows
    return orphans, tuple(examples), coverage


def _orphans(
    session: Session, entry: Entry, columns: Sequence[Column], anchor: Entry
) -> tuple[int, list[str]]:
    """Counts the ids in these columns that the anchor lacks, and returns the lowest ones too."""
    pairs = [
        same_id("e", ours, "a", its) for ours, its in zip(columns, anchor.columns, strict=True)
    ]
    ids = [f"id{n}" for n in range(len(pairs))]
    selected = ", ".join(f"{ours} AS {id_}" for (ours, _), id_ in zip(pairs, ids, strict=True))
    matches = " AND ".join(map(" = ".join, pairs))
    table = session.temp_table(
        "orphans",
        f"SELECT DISTINCT {selected} FROM {quote(entry.element)} AS e "
        f"WHERE NOT EXISTS (SELECT 1 FROM {quote(anchor.element)} AS a WHERE {matches})",
    )
    texts = ", ".join(f"CAST({id_} AS TEXT) AS text_{id_}" for id_ in ids)
    lowest = session.rows(
        f"SELECT count(*) OVER (), {texts} FROM {table} ORDER BY {', '.join(ids)} LIMIT {EXAMPLES}"
    )
    names = [column.name for column in columns]
    examples = [", ".join(map("{}={}".format, names, values)) for _, *values in lowest]
    return lowest[0][0] if lowest else 0, examples
