"""Queries for the tables, columns and keys of a MySQL or MariaDB database."""

from dq_assets.engines.catalog import CatalogQueries

CATALOG = CatalogQueries(
    columns="""
        SELECT '', c.table_name, IF(t.table_type = 'VIEW', 'view', 'table'), c.column_name,
               CAST(c.data_type AS CHAR), IF(c.is_nullable = 'NO', 'yes', NULL)
        FROM information_schema.columns c JOIN information_schema.tables t
          ON t.table_schema = c.table_schema AND BINARY t.table_name = BINARY c.table_name
        WHERE c.table_schema = DATABASE() AND t.table_schema = DATABASE()
          AND c.privileges LIKE '%select%'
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
    keywords="SELECT word FROM information_schema.keywords",
    quote_mark="`",
)
