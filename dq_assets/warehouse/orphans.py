"""Finds orphans: the ids in an attribute or link that are missing from its anchors."""

from collections.abc import Mapping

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
    for position, anchor in enumerate(element.anchors):
        column, anchor_column = ledger[element.name].columns[position], ledger[anchor].columns[0]
        ids = same_id("e", column, "a", anchor_column)
        table = session.temp_table(
            "orphans",
            f"SELECT DISTINCT {ids[0]} AS id FROM {quote(element.name)} AS e "
            f"WHERE NOT EXISTS (SELECT 1 FROM {quote(anchor)} AS a WHERE {' = '.join(ids)})",
        )
        lowest = session.rows(
            f"SELECT count(*) OVER (), CAST(id AS TEXT) FROM {table} ORDER BY id LIMIT {EXAMPLES}"
        )
        count = lowest[0][0] if lowest else 0
        orphans += count
        examples += [f"{column.name}={id_}" for _, id_ in lowest]
        if position == 0 and ledger[anchor].table_checksum.rows:
            used = ledger[element.name].table_checksum.rows
            if 0 not in element.unique:
                distinct = f"SELECT count(DISTINCT {quote(column.name)}) FROM {quote(element.name)}"
                [(used,)] = session.rows(distinct)
            coverage = (used - count) / ledger[anchor].table_checksum.rows
    return orphans, tuple(examples), coverage
