"""What can be learnt from the text of a query.

The source always runs the user's own text, since a parser's round trip can change its meaning. At
most a column is added to it. SQL generated here only picks keys, and verification catches whatever
it picks wrongly.
"""

from functools import lru_cache

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError
from sqlglot.tokenizer_core import Token, TokenType

from dq_assets.errors import ConfigError
from dq_assets.model.elements import Engine
from dq_assets.model.logs import muted

_OPENINGS = (TokenType.SELECT, TokenType.WITH, TokenType.L_PAREN, TokenType.FROM, TokenType.VALUES)
_ONE_SELECT = "Write one SELECT in the source's own dialect."


def single_select(text: str, engine: Engine) -> str:
    """`text` without its closing semicolon, if it is one SELECT."""
    tokens = _tokens(text, engine)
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


def same_query(one: str, other: str, engine: Engine) -> bool:
    """Whether two queries differ in nothing but layout, comments and the case of keywords."""
    return one == other or _words(one, engine) == _words(other, engine)


def with_strict_names(text: str) -> str:
    """A SQLite query with "name" as `name`, which SQLite never mistakes for a string."""
    for token in reversed(_tokens(text, "sqlite")):
        if token.token_type is TokenType.IDENTIFIER and text[token.start] == '"':
            name = token.text.replace("`", "``")
            text = f"{text[: token.start]}`{name}`{text[token.end + 1 :]}"
    return text


def tables_read(text: str, engine: Engine) -> list[tuple[str, ...]]:
    """The tables that a query names, for lineage; none if only the source can parse it."""
    tree = _parse(text, engine)
    if tree is None:
        return []
    own = {(cte.alias,) for cte in tree.find_all(exp.CTE)}
    named = {tuple(p.name for p in t.parts) for t in tree.find_all(exp.Table) if t.name}
    return sorted(named - own)


@muted("sqlglot")
def change_timestamps_query(
    text: str, engine: Engine, changed_at: str, key: int, key_name: str
) -> str:
    """A query for (`k`, `stamp`): each key with its time of change.

    The filters go, because a row that no longer passes them is a change too.
    """
    tree = _parse(text, engine)
    if not isinstance(tree, exp.Query):
        raise _no_stamps("its text is beyond our SQL parser")
    branches = [_stamps_of(select, changed_at, key, key_name) for select in _branches(tree)]
    ctes = tree.args.get("with_")
    body = " UNION ALL ".join(branch.sql(engine, comments=False) for branch in branches)
    return f"{ctes.sql(engine, comments=False)} {body}" if ctes else body


@muted("sqlglot")
def with_places(text: str) -> tuple[str, str] | None:
    """The same with PostgreSQL's `ctid`, and the table's name, if it reads nothing else."""
    select = _plain_select(text, "postgres")
    if select is None or select.args.get("joins") or len([*select.find_all(exp.Select)]) > 1:
        return None
    table = select.args["from_"].this
    if not isinstance(table, exp.Table) or not isinstance(table.this, exp.Identifier):
        return None
    name = ".".join(part.sql("postgres", comments=False) for part in table.parts[-2:])
    return _with_column(text, "postgres", "ctid"), name


def _plain_select(text: str, engine: Engine) -> exp.Select | None:
    """One that has the same rows with a column more."""
    select = _parse(text, engine)
    if not isinstance(select, exp.Select) or select.find(exp.AggFunc):
        return None
    first, second, *_ = (token.token_type for token in _tokens(text, engine))
    clauses = {name for name, clause in select.args.items() if clause} - {"joins", "where"}
    is_plain = first is TokenType.SELECT and second is not TokenType.ALL
    return select if is_plain and clauses == {"expressions", "from_"} else None


def _with_column(text: str, engine: Engine, column: str) -> str:
    at = _tokens(text, engine)[0].end + 1
    return f"{text[:at]} {column} AS _dq_added, {text[at:]}"


def _branches(query: exp.Expr) -> list[exp.Select]:
    if isinstance(query, exp.Union):
        return _branches(query.left) + _branches(query.right)
    if isinstance(query, exp.SetOperation | exp.Subquery):
        return _branches(query.this)
    if isinstance(query, exp.Select) and query.args.get("from_"):
        return [query]
    raise _no_stamps("it has no FROM table")


def _stamps_of(select: exp.Select, changed_at: str, key: int, key_name: str) -> exp.Select:
    leading = select.expressions[: key + 1]
    if len(leading) <= key or any(map(_is_several, leading)):
        picked: exp.Expr = exp.column(key_name, quoted=True)
    else:
        picked = leading[key].unalias().copy()
    if picked.find(exp.AggFunc, exp.Window):
        raise _no_stamps("its id is an aggregate")

    table, stamp = select.args["from_"].this, _stamp_of(select, changed_at)
    stamps = exp.select(exp.alias_(picked, "k"), exp.alias_(stamp, "stamp")).from_(table.copy())

    joins = [join.copy() for join in select.args.get("joins") or []]
    conditional = [join for join in joins if join.args.get("on") or join.args.get("using")]
    for join in conditional:
        if join.kind in ("", "INNER") and not join.side:
            join.set("side", "LEFT")
            join.set("kind", None)
    stamps.set("joins", joins)
    # The filter stays where it may hold a join's condition, or shield a cast from bad values.
    computes = any(join.find(exp.Cast, exp.Anonymous) for join in joins)
    if len(conditional) < len(joins) or computes or not isinstance(picked, exp.Column):
        stamps.set("where", select.args.get("where") and select.args["where"].copy())
    return stamps


def _is_several(column: exp.Expr) -> bool:
    return column.is_star or column.find(exp.Columns) is not None


def _stamp_of(select: exp.Select, changed_at: str) -> exp.Column:
    table = select.args["from_"].this
    named, _, column = changed_at.rpartition(".")
    alias = table.args["alias"].this if table.alias else table.this
    owner = named or (alias.copy() if isinstance(alias, exp.Identifier) else None)
    is_folded = column.isupper() and column.isidentifier()  # UPDATED_AT, but not updatedAt
    return exp.column(exp.to_identifier(column.strip('"`'), quoted=not is_folded), table=owner)


def _no_stamps(why: str) -> ConfigError:
    return ConfigError(
        f"changed_at cannot be used with this query: {why}.",
        "Remove changed_at. The element is then verified whole, and stays just as right.",
    )


def _tokens(text: str, engine: Engine) -> list[Token]:
    try:
        return sqlglot.tokenize(text, engine)
    except SqlglotError:
        raise ConfigError(
            "the query has a quote or comment that never ends.", _ONE_SELECT
        ) from None


@lru_cache(maxsize=4096)
@muted("sqlglot")
def _parse(text: str, engine: Engine) -> exp.Expr | None:
    try:
        return sqlglot.parse_one(text, engine)
    except (SqlglotError, RecursionError):
        return None


def _words(text: str, engine: Engine) -> list[tuple[TokenType, str]]:
    # Only MySQL tells tables apart by the case of an unquoted name.
    tokens = _tokens(text, engine)
    words = []
    for token, after in zip(tokens, [*tokens[1:], None], strict=True):
        written = text[token.start : token.end + 1]
        is_call = after is not None and after.token_type is TokenType.L_PAREN
        keeps_case = engine == "mysql" and token.token_type is TokenType.VAR and not is_call
        is_word = written.replace(" ", "").replace("\n", "").isidentifier()
        words.append(
            (token.token_type, token.text.upper() if is_word and not keeps_case else written)
        )
    return words
