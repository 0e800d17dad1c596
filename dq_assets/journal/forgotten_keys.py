"""This machine's copy of the secret and of the forgotten keys' hashes, which outlasts a restore."""

import json
from collections.abc import Mapping, Sequence

from dq_assets.journal.store import PRIVATE, StateStore
from dq_assets.privacy.forgotten import Decision, Listed
from dq_assets.privacy.secret import Secret

_SECRETS = f"{PRIVATE}secrets"  # by environment


class ForgottenKeys:
    def __init__(self, store: StateStore, environment: str) -> None:
        self._store, self._environment = store, environment
        self._namespace = f"{PRIVATE}forgotten in {environment}"

    def secrets(self) -> list[Secret]:
        """The warehouse's secrets as last seen, or else a new one for a warehouse to adopt."""
        stored = self._store.read(_SECRETS).get(self._environment)
        stored = stored or self._store.setdefault(_SECRETS, self._environment, Secret.new().value)
        return [*map(Secret, stored.split())]

    def decisions(self) -> dict[Listed, Decision]:
        stored = self._store.read(self._namespace).items()
        return {tuple(json.loads(listed)): Decision(*json.loads(last)) for listed, last in stored}

    def keep(self, secrets: Sequence[Secret], decided: Mapping[Listed, Decision]) -> None:
        """Stores the warehouse's secrets ahead of any others, and then its decisions."""
        known = self.secrets()
        if (merged := [*dict.fromkeys([*secrets, *known])]) != known:
            self._store.write(_SECRETS, {self._environment: " ".join(s.value for s in merged)}, ())
        if decided:
            texts = {json.dumps(listed): json.dumps(last) for listed, last in decided.items()}
            self._store.write(self._namespace, texts, ())
