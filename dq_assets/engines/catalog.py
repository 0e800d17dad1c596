"""The form in which an engine says how `dq init --from` reads its catalog."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CatalogQueries:
    """Three queries whose columns are all text. They give the default schema as ''.

    SQLAlchemy's inspector cannot replace them: it ignores column privileges, takes partitions for
    tables, and drops the names of types that it does not know.
    """

    # For each readable column: schema, table, 'table' | 'view' | 'partition', column, type,
    # and 'yes' if it is NOT NULL.
    columns: str
    # For each column of a key: schema, table, constraint, 'primary' | 'unique' | 'foreign',
    # column, and the schema, table and column that a foreign key refers to.
    keys: str
    keywords: str  # the words that must be quoted when they are used as names
    quote_mark: str = '"'
    unquoted_name: str = r"[A-Za-z_][A-Za-z0-9_]*"  # matches the names that need no quotes
    enforces_types: bool = True  # if not, a column of any type may contain timestamps
