"""Queries for the tables, columns and keys of a SQLite database."""

from dq_assets.engines.catalog import CatalogQueries

_KEYWORDS = (
    "add all alter and as autoincrement between case cast check collate commit constraint create "
    "cross current_date current_time current_timestamp default deferrable delete distinct drop "
    "else escape except exists false filter foreign from full group having in index indexed inner "
    "insert intersect into is isnull join left limit natural not nothing notnull null on or order "
    "outer over primary raise references returning right select set table then to transaction "
    "true union unique update using values when where window with"
)
CATALOG = CatalogQueries(
    columns=r"""
        SELECT '', t.name, t.type, c.name, c.type, CASE WHEN c."notnull" THEN 'yes' END
        FROM sqlite_master t JOIN pragma_table_xinfo(t.name) c
        WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite\_%' ESCAPE '\' AND c.hidden <> 1
          AND t.sql NOT LIKE 'CREATE VIRTUAL%'
        UNION ALL SELECT '', name, type, '', '', NULL FROM sqlite_master WHERE type = 'view'
    """,
    keys="""
        WITH t AS (SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0)
        SELECT '', name, id, kind, col, '', target, target_col FROM (
            SELECT t.name, '' AS id, 'primary' AS kind, c.name AS col, NULL AS target,
                   NULL AS target_col, c.pk AS position
            FROM t JOIN pragma_table_info(t.name) c WHERE c.pk
            UNION ALL SELECT t.name, i.name, 'unique', c.name, NULL, NULL, c.seqno
            FROM t JOIN pragma_index_list(t.name) i JOIN pragma_index_info(i.name) c
            WHERE i."unique" AND NOT i.partial
            UNION ALL SELECT t.name, '' || f.id, 'foreign', f."from", f."table", f."to", f.seq
            FROM t JOIN pragma_foreign_key_list(t.name) f
        ) ORDER BY name, id, position
    """,
    keywords="VALUES " + ", ".join(f"('{word}')" for word in _KEYWORDS.split()),
    enforces_types=False,
)
