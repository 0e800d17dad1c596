"""Keeps users' views and grants when a table or view of a PostgreSQL warehouse is recreated.

PostgreSQL drops nothing that a view depends on, so such views are dropped and created with it.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple

import psycopg

from dq_assets.engines.postgres.connection import server_message
from dq_assets.engines.session import Session
from dq_assets.errors import SetupError
from dq_assets.model.elements import Column

# The views that read the relations $1, directly or not, each after all that it reads.
_DEPENDENTS = """
WITH RECURSIVE given(oid) AS (SELECT to_regclass(name)::oid FROM unnest($1::text[]) AS name),
reader(oid, depth) AS (
    SELECT oid, 0 FROM given
    UNION
    SELECT ev_class, depth + 1 FROM reader
    JOIN pg_depend ON refobjid = reader.oid AND refclassid = 'pg_class'::regclass
    JOIN pg_rewrite ON pg_rewrite.oid = objid AND classid = 'pg_rewrite'::regclass
    WHERE ev_class <> reader.oid AND depth < 100
)
SELECT c.oid::regclass::text,
       format('CREATE VIEW %s %s AS %s ALTER VIEW %1$s OWNER TO %4$s', c.oid::regclass,
              'WITH (' || array_to_string(reloptions, ', ') || ')', pg_get_viewdef(c.oid),
              relowner::regrole),
       CASE WHEN relkind <> 'v' THEN 'it is not a plain view'
            WHEN relhastriggers OR EXISTS (SELECT FROM pg_attrdef WHERE adrelid = c.oid)
                 OR (SELECT count(*) FROM pg_rewrite WHERE ev_class = c.oid) > 1
            THEN 'it has triggers, defaults or rules'
            WHEN NOT pg_has_role(relowner, 'USAGE')
            THEN format('our user is not a member of its owner, %s', relowner::regrole)
       END
FROM (SELECT oid, max(depth) AS depth FROM reader GROUP BY oid) AS deepest
JOIN pg_class c USING (oid)
WHERE oid NOT IN (SELECT oid FROM given WHERE oid IS NOT NULL) ORDER BY depth, oid
"""
# The columns of the relation $1 that other views name.
_COLUMNS_READ = """
SELECT attname::text FROM pg_depend
JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
WHERE refobjid = to_regclass($1) AND refclassid = 'pg_class'::regclass
  AND classid = 'pg_rewrite'::regclass
"""
# Statements that restore the grants and comments of the relation $1, each with the column it names.
_GRANTS_AND_COMMENTS = """
WITH part AS (
    SELECT oid::regclass AS name, relowner, relkind, NULL AS attname, relacl AS acl,
           obj_description(oid, 'pg_class') AS comment
    FROM pg_class WHERE oid = to_regclass($1)
    UNION ALL
    SELECT attrelid, NULL, NULL, attname::text, attacl, col_description(attrelid, attnum)
    FROM pg_attribute WHERE attrelid = to_regclass($1) AND attnum > 0 AND NOT attisdropped
)
SELECT attname,
       format('GRANT %s %s ON %s TO %s %s', privilege_type, '(' || quote_ident(attname) || ')',
              name, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
              CASE WHEN is_grantable THEN 'WITH GRANT OPTION' END)
FROM part, aclexplode(acl) WHERE grantee IS DISTINCT FROM relowner
UNION ALL
SELECT attname,
       format('COMMENT ON %s %s%s IS %L',
              CASE relkind WHEN 'v' THEN 'VIEW' WHEN 'r' THEN 'TABLE' ELSE 'COLUMN' END,
              name, '.' || quote_ident(attname), comment)
FROM part WHERE comment IS NOT NULL
"""


class _View(NamedTuple):
    name: str
    creation: str
    obstacle: str | None  # why we could not recreate it as it is


@contextmanager
def recreating(session: Session, names: Sequence[str]) -> Iterator[None]:
    """Drops the views that depend on `names` before the block, and restores them after it."""
    relations = [session.quote(name) for name in names]
    views = _dependents(session, relations)
    for view in views:
        if view.obstacle:
            raise _blocked(names[0], view, f"{view.obstacle}.")
    relations += [view.name for view in views]
    grants = {relation: session.rows(_GRANTS_AND_COMMENTS, relation) for relation in relations}
    for view in reversed(views):
        _run_for(session, names[0], view, f"DROP VIEW {view.name}")
    yield
    for view in views:
        _run_for(session, names[0], view, view.creation)
    for relation, statements in grants.items():
        columns = dict(session.columns_of(relation) or ())
        for column, statement in statements:
            if column in columns or (columns and column is None):
                session.run(statement)


def extend(session: Session, name: str, query: str) -> bool:
    """Appends a query's new columns to a view that others read. Returns whether it did.

    A column whose name has changed only in case keeps its spelling, by which those others read it.
    """
    view = session.quote(name)
    if not _dependents(session, [view]):
        return False
    session.run(f"CREATE OR REPLACE TEMP VIEW _dq_wanted AS {query}")
    old, new = session.columns_of(view) or [], session.columns_of("_dq_wanted") or []
    session.run("DROP VIEW _dq_wanted")
    spelling = {column.lower(): column for column, _ in old}
    given, new = new, [(spelling.get(column.lower(), column), type_) for column, type_ in new]
    if not set(old) <= set(new):
        return False
    ordered = _in_order(query, dict(old + new), named=dict(new) if new != given else ())
    session.run(f"CREATE OR REPLACE VIEW {view} AS {ordered}")
    return True


def _in_order(query: str, columns: Iterable[str], named: Iterable[str] = ()) -> str:
    """Selects `columns` from a query whose own are first `named` so, if they are not already."""
    names = ", ".join(map(Session.quote, named))
    alias = f"wide({names})" if names else "wide"
    return f"SELECT {', '.join(map(Session.quote, columns))} FROM ({query}) AS {alias}"


def is_view_of(session: Session, name: str, query: str) -> bool:
    """Whether the server prints a view as it would print this query, as given or as extended."""
    view = session.quote(name)
    is_alike = "SELECT pg_get_viewdef(to_regclass($1)) = pg_get_viewdef(to_regclass('_dq_wanted'))"
    for form in (query, _in_order(query, dict(session.columns_of(view) or ()))):
        session.run("SAVEPOINT comparing")
        try:
            with suppress(psycopg.ProgrammingError):  # as if its table has lost a column
                session.run(f"CREATE TEMP VIEW _dq_wanted AS {form}")
                if session.rows(is_alike, view) == [(True,)]:
                    return True
        finally:
            session.run("ROLLBACK TO comparing")
    return False


def result_columns(session: Session, query: str) -> list[tuple[str, str]] | None:
    try:
        session.run(f"SAVEPOINT describing; CREATE TEMP VIEW _dq_wanted AS {query}")
        return session.columns_of("_dq_wanted")
    except psycopg.ProgrammingError:
        return None
    finally:
        session.run("ROLLBACK TO describing; RELEASE describing")


def columns_in_use(session: Session, name: str) -> dict[str, str]:
    """The columns that other views read, or all if one of those views cannot be recreated."""
    view = session.quote(name)
    if not (readers := _dependents(session, [view])):
        return {}
    columns = dict(session.columns_of(view) or ())
    if any(reader.obstacle for reader in readers):
        return columns
    read = {column for (column,) in session.rows(_COLUMNS_READ, view)}
    return {column: type_ for column, type_ in columns.items() if column in read}


def check_replacing(session: Session, names: Sequence[str], old: Column, new: Column) -> None:
    """Raises if users' views would not survive these views having `new` in place of `old`."""
    session.run("SAVEPOINT replacing")
    try:
        with recreating(session, names):
            for view in map(session.quote, names):
                columns = dict(session.columns_of(view) or ())
                columns.pop(session.native_name(old.name), None)
                columns[session.native_name(new.name)] = session.stored_type(new)
                nulls = (f"NULL::{type_} AS {session.quote(n)}" for n, type_ in columns.items())
                session.run(f"DROP VIEW {view}; CREATE VIEW {view} AS SELECT {', '.join(nulls)}")
    finally:
        session.run("ROLLBACK TO replacing")


def check_retyping(session: Session, name: str, column: Column) -> None:
    """Raises if users' views would not survive a table's column getting this type."""
    table = session.quote(name)
    session.run("SAVEPOINT retyping")
    try:
        with recreating(session, [name]):  # Unlike a change of type, this rewrites no rows.
            change = f"DROP {session.quote(column.name)}, ADD {session.declared([column])}"
            session.run(f"ALTER TABLE {table} {change}")
    finally:
        session.run("ROLLBACK TO retyping")


def _dependents(session: Session, relations: list[str]) -> list[_View]:
    return [_View(*row) for row in session.rows(_DEPENDENTS, relations)]


def _run_for(session: Session, name: str, view: _View, statement: str) -> None:
    try:
        session.run(statement)
    except (psycopg.ProgrammingError, psycopg.InternalError) as error:
        raise _blocked(name, view, server_message(error)) from None


def _blocked(name: str, view: _View, reason: str) -> SetupError:
    return SetupError(
        f"dq must recreate {name}, but cannot recreate the view {view.name} that reads it: "
        f"{reason}",
        f"Drop {view.name}, and create it again after the next sync.",
    )
