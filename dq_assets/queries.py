"""Parses the text of users' queries, to check them, compare them and find their tables.

The source always runs the user's own text, since a parser's round trip can change its meaning. The
one query that is generated here only suggests changed keys, and verification catches its mistakes.
"""

from collections.abc import Collection, Mapping
from functools import lru_cache

import sqlglot
from sqlglot import exp
from sqlglot.dialects.dialect import Dialect, NormalizationStrategy
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import Token, TokenType

from dq_assets.errors import ConfigError
from dq_assets.model.logs import muted

_OPENINGS = (TokenType.SELECT, TokenType.WITH, TokenType.L_PAREN, TokenType.FROM, TokenType.VALUES)
_ONE_SELECT = "Write one SELECT in the source's own dialect."


def single_select(text: str, dialect: str) -> str:
    """Returns `text` without its closing semicolon. Raises unless it is a single SELECT."""
    tokens = tokenize(text, dialect)
    while tokens and tokens[-1].token_type is TokenType.SEMICOLON:
        text = text[: tokens.pop().start]
    if not tokens or tokens[0].token_type not in _OPENINGS:
        raise ConfigError("the query is not a SELECT.", _ONE_SELECT)
    depth = 0
    for token in tokens:
        depth += {TokenType.L_PAREN: 1, TokenType.R_PAREN: -1}.get(token.token_type, 0)
        if token.token_type is TokenType.SEMICOLON:
            raise ConfigError("the query holds more than one statement.", _ONE_SELECT)
        if depth < 0:
            break
    if depth:
        raise ConfigError("the query's parentheses do not match.", _ONE_SELECT)
    return text.strip()


def single_expression(text: str, dialect: str) -> str:
    """Returns `text` in parentheses. Raises if it could reach beyond them."""
    tokens = tokenize(text, dialect)
    if not tokens or tokens[-1].token_type is TokenType.SEMICOLON:
        raise ConfigError(
            "the SQL is empty or ends in a semicolon, so it is not an expression.",
            "Write one SQL expression, with no semicolon.",
        )
    single_select(f"SELECT {text}", dialect)
    return f"({text[: tokens[-1].end + 1].strip()})"  # without a comment at its end


def quoted(name: str, dialect: str) -> str:
    mark = Dialect.get_or_raise(dialect).IDENTIFIER_START
    return mark + name.replace(mark, mark * 2) + mark


def names_in(text: str, dialect: str) -> list[str]:
    """The words of some SQL, unquoted. Any of them may be the name of a column."""
    return [t.text for t in tokenize(text, dialect) if t.token_type is not TokenType.STRING]


def column_named(text: str, dialect: str) -> str | None:
    """The column's name as the source has it, if some SQL is nothing but that name."""
    tree = parse(text, dialect)
    if not isinstance(tree, exp.Column) or tree.table or not isinstance(tree.this, exp.Identifier):
        return None
    folds = Dialect.get_or_raise(dialect).normalization_strategy is NormalizationStrategy.LOWERCASE
    return tree.name.lower() if folds and not tree.this.quoted else tree.name


def same_query(first: str, second: str, dialect: str) -> bool:
    """Whether two queries differ in nothing but layout, comments and the case of keywords."""
    return first == second or _words(first, dialect) == _words(second, dialect)


def tables_read(text: str, dialect: str) -> list[tuple[str, ...]]:
    """The tables that a query names, for lineage; none if only the source can parse it."""
    tree = parse(text, dialect)
    if tree is None:
        return []
    ctes = {(cte.alias,) for cte in tree.find_all(exp.CTE)}
    named = {tuple(p.name for p in t.parts) for t in tree.find_all(exp.Table) if t.name}
    return sorted(named - ctes)


def table_names(text: str, dialect: str) -> set[str]:
    """The names of the tables that a query reads, without their schemas and in lower case."""
    return {parts[-1].lower() for parts in tables_read(text, dialect)} if text else set()


def columns_read(text: str, dialect: str) -> list[tuple[tuple[str, ...], set[str]]]:
    """Each table of a query with the columns that may be its own, in lower case."""
    if (tree := parse(text, dialect)) is None:
        return []
    columns = [(c.table.lower(), c.name.lower()) for c in tree.find_all(exp.Column)]
    joins = tree.find_all(exp.Join)
    columns += [("", name.name.lower()) for join in joins for name in join.args.get("using") or ()]
    read = tables_read(text, dialect)
    return [
        (parts, {name for owner, name in columns if owner in ("", table.alias_or_name.lower())})
        for table in tree.find_all(exp.Table)
        if (parts := tuple(part.name for part in table.parts)) in read
    ]


@lru_cache(maxsize=4096)
@muted("sqlglot")
def origin_of(text: str, dialect: str, positions: tuple[int, ...]) -> tuple[str, str]:
    """The tables and the expressions that some columns of a query come from, in lower case.

    Filters, aliases and the other columns make no difference. A subquery counts as a table, with
    its whole text, and so does a query that cannot be parsed.
    """
    tree = parse(text, dialect)
    try:
        branches = _branches(tree) if tree else []
    except ConfigError:
        branches = []
    if not tree or not branches:
        return " ".join(text.lower().split()), ""
    ctes = {cte.alias.lower(): cte.this for cte in tree.find_all(exp.CTE)}
    tables, expressions = set[str](), set[str]()
    for select in branches:
        chosen = select.expressions
        if not select.is_star:
            chosen = [each.unalias() for n, each in enumerate(chosen) if n in positions]
        owners = {column.table.lower() for each in chosen for column in each.find_all(exp.Column)}
        for source in (part.this for part in [select.args["from_"], *select.args.get("joins", ())]):
            if not owners or owners & {"", source.alias_or_name.lower()}:
                tables.add(_bare(ctes.get(source.name.lower(), source)))
        expressions.add(", ".join(map(_bare, chosen)))
    return ", ".join(sorted(tables)), " or ".join(sorted(expressions))


def _bare(node: exp.Expr) -> str:
    """Some SQL in lower case, without quotes, comments, its alias and its columns' tables."""
    node = node.copy()
    node.set("alias", None)
    for column in node.find_all(exp.Column):
        for part in ("table", "db", "catalog"):
            column.set(part, None)
    return node.sql(comments=False).replace('"', "").lower()


def unqualified(text: str, dialect: str, tables: Collection[str]) -> str:
    """Drops the schema before these tables' names, so that temporary ones can stand in for them."""
    tree, names = parse(text, dialect), {name.lower() for name in tables}
    found = [t for t in tree.find_all(exp.Table) if t.name.lower() in names] if tree else []
    spans = {(t.parts[0].meta["start"], t.parts[-1].meta["start"]) for t in found if t.db}
    for start, end in sorted(spans, reverse=True):
        text = text[:start] + text[end:]
    return text


@muted("sqlglot")
def change_timestamps_query(
    text: str, dialect: str, changed_at: str, key: Mapping[int, str]
) -> str:
    """Builds a query for each key, as `k0` and on, and its `changed_at`, as `change_timestamp`.

    `key` has the names of its columns by position. Filters are dropped: a row that now fails one
    has changed too.
    """
    tree = parse(text, dialect)
    if not isinstance(tree, exp.Query):
        raise _changed_at_unusable("dq's SQL parser cannot read it")
    branches = [_timestamps_of(select, changed_at, key) for select in _branches(tree)]
    ctes = tree.args.get("with_")
    body = " UNION ALL ".join(branch.sql(dialect, comments=False) for branch in branches)
    return f"{ctes.sql(dialect, comments=False)} {body}" if ctes else body


@muted("sqlglot")
def change_timestamp_column(text: str, dialect: str, changed_at: str) -> str:
    """SQL that adds `changed_at`, as `change_timestamp`, to the columns of a single SELECT."""
    tree = parse(text, dialect)
    assert isinstance(tree, exp.Select)  # as `change_timestamps_query` has found
    column = _timestamp_column(tree.args["from_"].this, changed_at)
    return f"{column.sql(dialect)} AS change_timestamp"


def _branches(query: exp.Expr) -> list[exp.Select]:
    """The SELECTs that a query's rows come from: both sides of a UNION, the left of an EXCEPT."""
    if isinstance(query, exp.Union):
        return _branches(query.left) + _branches(query.right)
    if isinstance(query, exp.SetOperation | exp.Subquery):
        return _branches(query.this)
    if isinstance(query, exp.Select) and query.args.get("from_"):
        return [query]
    raise _changed_at_unusable("it has no FROM table")


def _timestamps_of(select: exp.Select, changed_at: str, key: Mapping[int, str]) -> exp.Select:
    """`change_timestamps_query` for one SELECT. Inner joins filter too, so they become LEFT."""
    key_columns = [_key_column(select, position, name) for position, name in key.items()]
    table = select.args["from_"].this
    timestamp = exp.alias_(_timestamp_column(table, changed_at), "change_timestamp")
    aliased = (exp.alias_(column, f"k{n}") for n, column in enumerate(key_columns))
    timestamps = exp.select(*aliased, timestamp).from_(table.copy())

    joins = [join.copy() for join in select.args.get("joins") or []]
    conditional = [join for join in joins if join.args.get("on") or join.args.get("using")]
    for join in conditional:
        if join.kind in ("", "INNER") and not join.side:
            join.set("side", "LEFT")
            join.set("kind", None)
    timestamps.set("joins", joins)
    # The filter stays where it may contain a join's condition, or shield a cast from bad values.
    computes = any(join.find(exp.Cast, exp.Anonymous) for join in joins)
    computes |= not all(isinstance(column, exp.Column) for column in key_columns)
    if len(conditional) < len(joins) or computes:
        timestamps.set("where", select.args.get("where") and select.args["where"].copy())
    return timestamps


def _key_column(select: exp.Select, position: int, name: str) -> exp.Expr:
    leading = select.expressions[: position + 1]
    if len(leading) <= position or any(c.is_star or c.find(exp.Columns) for c in leading):
        return exp.column(name, quoted=True)
    column: exp.Expr = leading[position].unalias().copy()
    if column.find(exp.AggFunc, exp.Window):
        raise _changed_at_unusable("its id is computed by an aggregate or a window function")
    return column


def _timestamp_column(table: exp.Expr, changed_at: str) -> exp.Column:
    """The column `changed_at`, qualified by the FROM table unless it names its own table."""
    qualifier, _, column = changed_at.rpartition(".")
    alias = table.args["alias"].this if table.alias else table.this
    owner = qualifier or (alias.copy() if isinstance(alias, exp.Identifier) else None)
    is_folded = column.isupper() and column.isidentifier()  # UPDATED_AT, but not updatedAt
    return exp.column(exp.to_identifier(column.strip('"`'), quoted=not is_folded), table=owner)


def _changed_at_unusable(reason: str) -> ConfigError:
    return ConfigError(
        f"changed_at cannot be used with this query: {reason}.",
        "Remove changed_at. Each sync then verifies the whole table, so the table stays correct.",
    )


def tokenize(text: str, dialect: str) -> list[Token]:
    try:
        return sqlglot.tokenize(text, dialect)
    except SqlglotError:
        raise ConfigError(
            "the query has a quote or comment that never ends.", _ONE_SELECT
        ) from None


@lru_cache(maxsize=4096)
@muted("sqlglot")
def parse(text: str, dialect: str) -> exp.Expr | None:
    """Returns a cached tree, which must not be changed, or None if SQLGlot cannot parse it."""
    try:
        return sqlglot.parse_one(text, dialect)
    except (SqlglotError, RecursionError):
        return None


def _words(text: str, dialect: str) -> list[tuple[TokenType, str]]:
    """A query's tokens, in upper case wherever the dialect ignores case."""
    strategy = Dialect.get_or_raise(dialect).normalization_strategy
    names_have_case = strategy is NormalizationStrategy.CASE_SENSITIVE
    tokens = tokenize(text, dialect)
    words = []
    for token, after in zip(tokens, [*tokens[1:], None], strict=True):
        written = text[token.start : token.end + 1]
        is_call = after is not None and after.token_type is TokenType.L_PAREN
        keeps_case = names_have_case and token.token_type is TokenType.VAR and not is_call
        is_word = written.replace(" ", "").replace("\n", "").isidentifier()
        words.append(
            (token.token_type, token.text.upper() if is_word and not keeps_case else written)
        )
    return words
