"""Traces each column of a query's result to the columns of tables that it is computed from.

`is_sensitive` is the one answer to whether a column of any query is sensitive. It is closed by
default: a column that cannot be traced is taken to hold all that its query reads.

A filter or a join decides which rows there are, and is no part of a column's lineage.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from sqlglot import exp

from dq_assets import queries
from dq_assets.errors import ConfigError
from dq_assets.model.logs import muted

ANY = "*"  # in the place of a column's name

Origin = tuple[str, str]  # a table's dotted name and a column's name, both in lower case


@dataclass(frozen=True)
class Lineage:
    reads: frozenset[Origin]  # all that the query may read, anywhere
    columns: tuple[frozenset[Origin], ...] = ()  # by position, if they could be traced

    def origins(self, position: int | None, width: int = 0) -> frozenset[Origin]:
        """What a column of a result of `width` columns is computed from, or with None all of it."""
        is_traced = position is not None and len(self.columns) == width
        return self.columns[position or 0] if is_traced else self.reads


def is_sensitive(origins: Iterable[Origin], is_marked: Callable[[str, str], bool]) -> bool:
    """Whether a column with these origins is sensitive.

    Args:
        origins: What `Lineage.origins` gives.
        is_marked: Tells whether a table's column is sensitive, or with `ANY` whether one of its is.
    """
    return any(is_marked(table, column) for table, column in origins)


def reads_of(query: str, dialect: str) -> frozenset[Origin]:
    """The columns that a query may read: each name in it, for each of its tables."""
    if (tree := queries.parse(query, dialect)) is None:
        try:
            return frozenset((word.lower(), ANY) for word in queries.names_in(query, dialect))
        except ConfigError:  # then no database runs it
            return frozenset()
    names = {name.name.lower() for name in tree.find_all(exp.Identifier)}
    if _has_unnamed_columns(tree) or _has_star(tree):
        names = {ANY}
    return frozenset((table, name) for table in _tables(tree) for name in names)


@muted("sqlglot")
def trace(query: str, dialect: str, schema: Mapping[str, Sequence[str]] | None = None) -> Lineage:
    """Traces a query. `schema` has the columns of its tables, without which `*` is not traced."""
    reads, tree = reads_of(query, dialect), queries.parse(query, dialect)
    if not isinstance(tree, exp.Query) or _has_unnamed_columns(tree):
        return Lineage(reads)
    try:
        columns = _trace(tree.copy(), dialect, schema or {})
    except Exception:  # noqa: BLE001 - SQLGlot raises many kinds on what it does not understand
        return Lineage(reads)
    return Lineage(reads, tuple(reads if origins is None else origins for origins in columns))


def _trace(
    tree: exp.Query, dialect: str, schema: Mapping[str, Sequence[str]]
) -> list[frozenset[Origin] | None]:
    from sqlglot.lineage import lineage  # slow to import
    from sqlglot.optimizer.qualify import qualify
    from sqlglot.optimizer.scope import build_scope

    for name in tree.find_all(exp.Identifier):
        name.set("this", name.name.lower())
    for table in _real_tables(tree):  # SQLGlot wants all names to have the same number of parts
        alias = table.args.get("alias") or exp.TableAlias(this=table.this.copy())
        table.replace(exp.Table(this=exp.to_identifier(_name(table), quoted=True), alias=alias))
    known: dict[str, object] = {
        queries.quoted(table, dialect): {queries.quoted(c.lower(), dialect): "TEXT" for c in names}
        for table, names in schema.items()
        if names
    }
    tree = qualify(tree, dialect=dialect, schema=known, validate_qualify_columns=False)
    inner = (select for select in tree.find_all(exp.Select) if select.parent)
    if _has_star(tree) or any(len({*s.named_selects}) < len(s.selects) for s in inner):
        return []
    for position, column in enumerate(tree.selects):  # two may have one name
        column.replace(exp.alias_(column.unalias(), f"_{position}"))
    options = {"dialect": dialect, "scope": build_scope(tree), "trim_selects": False, "copy": False}
    columns: list[frozenset[Origin] | None] = []
    for position in range(len(tree.selects)):
        root = lineage(f"_{position}", tree, known, **options)
        leaves = [node for node in root.walk() if not node.downstream]
        read = [leaf for leaf in leaves if isinstance(leaf.expression, exp.Table)]
        is_traced = not any(isinstance(leaf.expression, exp.Placeholder) for leaf in leaves)
        origins = ((n.expression.name, exp.to_column(n.name).name) for n in read)
        columns.append(frozenset(origins) if is_traced else None)
    return columns


def _real_tables(tree: exp.Expr) -> list[exp.Table]:
    """The tables that a query reads, other than its own common table expressions."""
    return [table for table in tree.find_all(exp.Table) if table.db or not _is_cte(table)]


def _is_cte(table: exp.Table) -> bool:
    """A name means a common table expression only after that has ended."""
    inner: exp.Expr = table
    while (outer := inner.parent) is not None:
        clause = outer if isinstance(outer, exp.With) else outer.args.get("with_")
        visible = clause.expressions if clause and clause is not inner else []
        visible = visible[: inner.index] if clause is outer else visible
        if any(cte.alias.lower() == table.name.lower() for cte in visible):
            return True
        inner = outer
    return False


def _tables(tree: exp.Expr) -> set[str]:
    """A function that returns rows, other than a series of numbers, may read any table."""
    tables = (table for table in _real_tables(tree) if not table.find(exp.GenerateSeries))
    return {_name(table) if isinstance(table.this, exp.Identifier) else ANY for table in tables}


def _name(table: exp.Table) -> str:
    return ".".join(part.name for part in table.parts).lower()


def _has_star(tree: exp.Expr) -> bool:
    return any(not isinstance(star.parent, exp.Count) for star in tree.find_all(exp.Star))


def _has_unnamed_columns(tree: exp.Expr) -> bool:
    """Whether a query can reach a column other than by its own name or by `*`."""
    aliases = list(tree.find_all(exp.TableAlias))
    relations = {node.name.lower() for node in (*aliases, *tree.find_all(exp.Table))}
    return bool(
        tree.find(exp.Columns, exp.PositionalColumn, exp.Pivot, exp.Summarize)
        or any(c.name.lower() in relations and not c.table for c in tree.find_all(exp.Column))
        or any(alias.columns and isinstance(alias.parent, exp.Table) for alias in aliases)
        or any(not isinstance(t.this, exp.Identifier) for t in tree.find_all(exp.Table))
        or any(dot.expression.find(exp.Func) for dot in tree.find_all(exp.Dot))  # email.lower()
        or any(union.args.get("by_name") for union in tree.find_all(exp.SetOperation))
        or any(clause.recursive for clause in tree.find_all(exp.With))
    )
