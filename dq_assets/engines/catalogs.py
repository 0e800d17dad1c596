"""How to ask each database about its tables. Every answer is text."""

from dataclasses import dataclass

from dq_assets.model.elements import Engine


@dataclass(frozen=True)
class CatalogQueries:
    columns: str  # schema, table, its kind, column, type, whether required
    keys: str  # schema, table, constraint, its kind, column, and the schema, table and column meant
    keywords: str


_POSTGRES = CatalogQueries(
    columns="""
        SELECT coalesce(nullif(n.nspname, current_schema()), '')::text, c.relname::text,
               CASE WHEN c.relispartition THEN 'partition'
                    WHEN c.relkind IN ('r', 'p') THEN 'table' ELSE 'view' END,
               a.attname::text,
               CASE WHEN t.typcategory = 'C' THEN 'struct' WHEN t.typcategory = 'E' THEN 'enum'
                    WHEN t.typtype = 'd' THEN format_type(t.typbasetype, t.typtypmod)
                    ELSE format_type(a.atttypid, a.atttypmod) END,
               CASE WHEN a.attnotnull THEN 'yes' END
        FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped
        JOIN pg_type t ON t.oid = a.atttypid
        WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^(pg_|information_schema$)'
          AND has_schema_privilege(n.oid, 'USAGE')
          AND has_column_privilege(c.oid, a.attnum, 'SELECT')
        ORDER BY 1, 2, a.attnum
    """,
    keys="""
        SELECT coalesce(nullif(n.nspname, current_schema()), '')::text, c.relname::text, k.name,
               k.kind, a.attname::text, coalesce(nullif(tn.nspname, current_schema()), '')::text,
               tc.relname::text, ta.attname::text
        FROM (
            SELECT conrelid AS own, oid::text AS name, 'foreign' AS kind, conkey AS columns,
                   confrelid AS target, confkey AS targets
            FROM pg_constraint WHERE contype = 'f' AND conparentid = 0
            UNION ALL
            SELECT indrelid, indexrelid::text,
                   CASE WHEN indisprimary THEN 'primary' ELSE 'unique' END,
                   (indkey::int2[])[0:indnkeyatts - 1], NULL, NULL
            FROM pg_index WHERE indisunique AND indpred IS NULL AND indexprs IS NULL
        ) k CROSS JOIN unnest(k.columns, k.targets) WITH ORDINALITY AS u(own, target, position)
        JOIN pg_class c ON c.oid = k.own JOIN pg_namespace n ON n.oid = c.relnamespace
        JOIN pg_attribute a ON a.attrelid = k.own AND a.attnum = u.own
        LEFT JOIN pg_class tc ON tc.oid = k.target
        LEFT JOIN pg_namespace tn ON tn.oid = tc.relnamespace
        LEFT JOIN pg_attribute ta ON ta.attrelid = k.target AND ta.attnum = u.target
        ORDER BY k.name, u.position
    """,
    keywords="SELECT word FROM pg_get_keywords() WHERE catcode <> 'U'",
)
_MYSQL = CatalogQueries(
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
)
_SQLITE_WORDS = (
    "add all alter and as autoincrement between case cast check collate commit constraint create "
    "cross current_date current_time current_timestamp default deferrable delete distinct drop "
    "else escape except exists false filter foreign from full group having in index indexed inner "
    "insert intersect into is isnull join left limit natural not nothing notnull null on or order "
    "outer over primary raise references returning right select set table then to transaction "
    "true union unique update using values when where window with"
)
_SQLITE = CatalogQueries(
    columns=r"""
        SELECT '', t.name, t.type, c.name, c.type, CASE WHEN c."notnull" THEN 'yes' END
        FROM sqlite_master t JOIN pragma_table_xinfo(t.name) c
        WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite\_%' ESCAPE '\' AND c.hidden <> 1
          AND t.sql NOT LIKE 'CREATE VIRTUAL%'
        UNION ALL SELECT '', name, type, '', '', NULL FROM sqlite_master WHERE type = 'view'
    """,
    keys="""
        WITH t AS (SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0)
        SELECT '', name, id, kind, own, '', target, theirs FROM (
            SELECT t.name, '' AS id, 'primary' AS kind, c.name AS own, NULL AS target,
                   NULL AS theirs, c.pk AS position
            FROM t JOIN pragma_table_info(t.name) c WHERE c.pk
            UNION ALL SELECT t.name, i.name, 'unique', c.name, NULL, NULL, c.seqno
            FROM t JOIN pragma_index_list(t.name) i JOIN pragma_index_info(i.name) c
            WHERE i."unique" AND NOT i.partial
            UNION ALL SELECT t.name, '' || f.id, 'foreign', f."from", f."table", f."to", f.seq
            FROM t JOIN pragma_foreign_key_list(t.name) f
        ) ORDER BY name, id, position
    """,
    keywords="VALUES " + ", ".join(f"('{word}')" for word in _SQLITE_WORDS.split()),
)
_DUCKDB = CatalogQueries(
    columns="""
        SELECT coalesce(nullif(c.schema_name, 'main'), ''), c.table_name,
               CASE WHEN t.table_name IS NULL THEN 'view' ELSE 'table' END, column_name,
               CASE WHEN data_type LIKE 'ENUM(%)' THEN 'enum' ELSE data_type END,
               CASE WHEN NOT is_nullable THEN 'yes' END
        FROM duckdb_columns() c LEFT JOIN duckdb_tables() t USING (table_oid)
        WHERE c.database_name = current_database() AND NOT c.internal ORDER BY 1, 2, column_index
    """,
    keys="""
        SELECT coalesce(nullif(schema_name, 'main'), '') AS own_schema, table_name,
               CAST(constraint_index AS TEXT), lower(split_part(constraint_type, ' ', 1)),
               unnest(constraint_column_names), own_schema, referenced_table,
               unnest(referenced_column_names)
        FROM duckdb_constraints() WHERE database_name = current_database()
          AND constraint_type IN ('PRIMARY KEY', 'UNIQUE', 'FOREIGN KEY')
    """,
    keywords="SELECT keyword_name FROM duckdb_keywords() WHERE keyword_category <> 'unreserved'",
)

CATALOGS: dict[Engine, CatalogQueries] = {
    "postgres": _POSTGRES,
    "mysql": _MYSQL,
    "sqlite": _SQLITE,
    "duckdb": _DUCKDB,
}
