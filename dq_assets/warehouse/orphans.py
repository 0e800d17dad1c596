"""How an attribute's or a link's ids stand to its anchors."""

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
    """How many ids their anchors lack, the lowest of those, and the first anchor's coverage."""
    orphans, examples, coverage = 0, list[str](), 1.0
    for position, anchor in enumerate(element.anchors):
        own, theirs = ledger[element.name].columns[position], ledger[anchor].columns[0]
        ids = same_id("e", own, "a", theirs)
        session.run(
            f"""
            CREATE TEMP TABLE _dq_orphans_{position} AS
            SELECT DISTINCT {ids[0]} AS id FROM {quote(element.name)} AS e
            WHERE NOT EXISTS (SELECT 1 FROM {quote(anchor)} AS a WHERE {" = ".join(ids)})
            """
        )
        lowest = session.rows(
            f"SELECT count(*) OVER (), CAST(id AS TEXT) FROM _dq_orphans_{position} "
            f"ORDER BY id LIMIT {EXAMPLES}"
        )
        here = lowest[0][0] if lowest else 0
        orphans += here
        examples += [f"{own.name}={id_}" for _, id_ in lowest]
        if position == 0 and ledger[anchor].table_checksum.rows:
            used = ledger[element.name].table_checksum.rows
            if 0 not in element.unique:
                distinct = f"SELECT count(DISTINCT {quote(own.name)}) FROM {quote(element.name)}"
                [(used,)] = session.rows(distinct)
            coverage = (used - here) / ledger[anchor].table_checksum.rows
    return orphans, tuple(examples), coverage
