"""Keeps sensitive values out of what a declared check shows."""

from dataclasses import replace

from dq_assets.checks.reading import may_read, reads_only_ours
from dq_assets.model.checks import DeclaredCheck, Violations
from dq_assets.model.outcomes import Failure
from dq_assets.privacy.disclosure import HIDDEN
from dq_assets.runtime.context import ProjectContext


class Mask:
    """Hides the sensitive columns of a check's samples, by name.

    A query that can reach such a column may compute anything from it. Of its samples, only the
    columns that are known to be harmless are shown.
    """

    def __init__(self, check: DeclaredCheck, context: ProjectContext) -> None:
        self._check = check
        self._hidden, self._shown = set[str](), {"_dq_origin", "valid_from", "valid_to"}
        if context.config.has_sensitive_values:
            self._add_columns(context)

    def violations(self, found: Violations) -> Violations:
        return replace(found, samples=tuple(map(self._sample, found.samples)))

    def failure(self, failure: Failure) -> Failure:
        """The error of a query or a script may quote any value that it was given."""
        return replace(failure, cause=failure.public_cause) if self._hidden else failure

    def _sample(self, sample: dict[str, str]) -> dict[str, str]:
        hidden = {name for name in sample if name.lower() in self._hidden}
        if self._hidden and self._check.query:
            hidden |= {name for name in sample if name.lower() not in self._shown}
        if self._check.script and sample["column"].lower() in self._hidden:
            hidden.add("found")
        return {name: HIDDEN if name in hidden else value for name, value in sample.items()}

    def _add_columns(self, context: ProjectContext) -> None:
        config, names = context.config, may_read(self._check, context.config)
        for name, entry in context.journal.ledger.some(names & config.elements.keys()).items():
            element = config.elements[name]
            for column, is_hidden in zip(entry.columns, element.hidden, strict=False):
                (self._hidden if is_hidden else self._shown).add(column.name.lower())
            if element.sensitive:  # in a wide view, its value may go by its own name
                self._hidden.add(name.lower())
        for name in names & config.intakes.keys():
            intake = config.intakes[name]
            columns = ["_dq_extra", *(column.name.lower() for column in intake.columns)]
            (self._hidden if intake.inbox.sensitive else self._shown).update(columns)
        if config.sensitive_feeds and not reads_only_ours(self._check, config):
            self._hidden.add("raw")  # of `dead_letters`
