"""What may leave the warehouse, in an alert, a metric or the published copy.

Names, rules and counts may. A rejected value may not, and neither may any text that could quote
one, such as a database's message about a row. Whatever is not allowed here is withheld. The
operator sees all of it in the Dagster UI and on the command line, except for sensitive values.
"""

import re
from collections.abc import Collection

from dq_assets import errors

WITHHELD = "it failed with an error whose text may quote data"
HIDDEN = "(sensitive)"  # in the place of a value
WHERE_TO_READ = "`dq status` and the Dagster UI show the whole message."

# Errors whose cause is made of our own words, names and counts.
_QUOTED_WHOLE = (
    errors.ConfigError,
    errors.FormatError,
    errors.NotComparableError,
    errors.PeriodOpenError,
    errors.SetupError,
    errors.SourceRefusedError,
    errors.SourceTimeoutError,
    errors.SourceUnavailableError,
    errors.StorageError,
    errors.SubscriptionBehindError,
    errors.SupersededError,
    errors.WarehouseBusyError,
    errors.WarehouseUnavailableError,
)
_RULES = frozenset(
    # Those of JSON Schema, and then our own.
    """additionalItems additionalProperties allOf anyOf const contains contentEncoding
    contentMediaType dependencies dependentRequired enum exclusiveMaximum exclusiveMinimum format
    items maxContains maximum maxItems maxLength maxProperties minContains minimum minItems
    minLength minProperties multipleOf not oneOf pattern propertyNames required type
    unevaluatedItems unevaluatedProperties uniqueItems
    dependent environment key layout reference schema unique""".split()
) | {"one value per id", *(f"cardinality {kind}" for kind in ("1:1", "N:1", "1:N"))}


def public_cause(error: errors.DqError) -> str:
    """What an alert may say of why some work failed."""
    match error:
        case errors.RowsRefusedError():
            rule = f"; for example, by {public_error(error.example)}" if error.example else ""
            return f"{error.refusal}{rule}."
        case errors.QueryError() if error.seen_by_probe and not error.quotes_rows:
            return error.cause  # it was raised before any row was read
        case _ if isinstance(error, _QUOTED_WHOLE):
            return error.cause
    kind = f" ({error.kind})" if error.kind else ""
    if isinstance(error, errors.QueryError):
        return f"the source could not run the query{kind}."
    return f"{WITHHELD}{kind}."


def public_error(error: str, columns: Collection[str] = ()) -> str:
    """Reduce a dead letter's error to the rule broken, and the column if it is one of `columns`.

    An error reads `field: the value and what is wrong with it (rule)`.
    """
    named = re.search(r"\(([^()]+)\)$", error)
    rule = f"the rule `{named[1]}`" if named and named[1] in _RULES else "a rule"
    field = error.partition(": ")[0]
    column = next((name for name in (field, field.partition(".")[0]) if name in columns), None)
    return f"{column}: {rule}" if column else rule


def without_value(error: str, columns: Collection[str]) -> str:
    """Rewords the error of a sensitive value. One that names no rule has only our own words."""
    if not (named := re.search(r"\(([^()]+)\)$", error)):
        return error
    field = error.partition(": ")[0]
    column = next((name for name in (field, field.partition(".")[0]) if name in columns), None)
    rule = named[1] if named[1] in _RULES else "schema"
    return f"{column + ': ' if column else ''}a sensitive value breaks a rule ({rule})"


def without_data(error: Exception) -> errors.DqError:
    """Returns an error of work on sensitive values, with nothing that could quote one."""
    known = errors.DqError.of(error)
    cause = public_cause(known)
    if cause == known.cause or isinstance(known, errors.RowsRefusedError):
        return known
    is_transient = isinstance(known, errors.TransientError)
    remedy = f"Its text is withheld, since the data is sensitive. {known.remedy}"
    safe = (
        errors.SourceUnavailableError(cause, remedy)
        if is_transient
        else errors.SetupError(cause, remedy)
    )
    safe.seen_by_probe = known.seen_by_probe
    return safe
