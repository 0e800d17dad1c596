"""The project's secret, which keys every hash of values that others can see.

A plain hash of a short value, such as a PIN, gives the value away to anybody who tries them all.
The secret is in `_dq.secrets` and in each machine's journal, and is never published.
"""

import hashlib
from dataclasses import dataclass, field
from secrets import token_hex

from dq_assets.engines.session import Session

TABLE = "_dq.secrets"


@dataclass(frozen=True)
class Secret:
    value: str = field(repr=False)

    @staticmethod
    def new() -> "Secret":
        return Secret(token_hex(32))

    def hash(self, text: str) -> str:
        """A keyed hash of the text, as 20 hex digits."""
        data = text.encode(errors="backslashreplace")
        return hashlib.blake2b(data, key=self.value.encode(), digest_size=10).hexdigest()


def read_all(session: Session) -> list[Secret]:
    """The warehouse's secret, followed by any others that forgotten keys were hashed with.

    A warehouse of an older format has none until it is first written to.
    """
    if not session.columns_of(TABLE):
        return []
    return [Secret(value) for (value,) in session.rows(f"SELECT value FROM {TABLE} ORDER BY turn")]


def read(session: Session) -> Secret | None:
    return next(iter(read_all(session)), None)
