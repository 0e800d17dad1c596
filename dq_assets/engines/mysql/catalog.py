"""Queries for the tables, columns and keys of a MySQL or MariaDB database."""

from dq_assets.engines.catalog import CatalogQueries

CATALOG = CatalogQueries(
    columns="""
        SELECT '', c.table_name,
               CASE t.table_type WHEN 'VIEW' THEN 'view' WHEN 'SEQUENCE' THEN 'virtual'
                    ELSE 'table' END,
               c.column_name, IF(c.privileges LIKE '%select%', CAST(c.data_type AS CHAR), NULL),
               IF(c.is_nullable = 'NO', 'yes', NULL)
        FROM information_schema.columns c JOIN information_schema.tables t
          ON t.table_schema = c.table_schema AND BINARY t.table_name = BINARY c.table_name
        WHERE c.table_schema = DATABASE() AND t.table_schema = DATABASE()
        ORDER BY c.table_name, c.ordinal_position
    """,
    keys="""
        SELECT '', table_name, constraint_name,
               CASE WHEN referenced_table_name IS NOT NULL THEN 'foreign'
                    WHEN constraint_name = 'PRIMARY' THEN 'primary' ELSE 'unique' END,
               column_name, COALESCE(NULLIF(referenced_table_schema, DATABASE()), ''),
               referenced_table_name, referenced_column_name
        FROM information_schema.key_column_usage WHERE table_schema = DATABASE()
        ORDER BY table_name, constraint_name, ordinal_position
    """,
    unreadable_types=("vector",),
)
