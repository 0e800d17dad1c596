"""Keeps erased data erased when the warehouse is restored from an older backup.

Each machine's journal has a copy of `_dq.forgotten`. A decision that the warehouse has lost is put
back from there. If the warehouse may hold the key's data again, the key is marked `restored`, and
nothing is published until `dq forget` has erased it once more. The names that `dq drop --history`
has erased are listed and marked in the same way.
"""

import json
import shlex
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Protocol

from dq_assets.engines.session import Session
from dq_assets.errors import DqError, SetupError
from dq_assets.model.feeds import UNCLAIMED
from dq_assets.privacy import forgotten, secret
from dq_assets.privacy.forgotten import Decision, Listed
from dq_assets.privacy.secret import Secret
from dq_assets.warehouse import ledger, secret_ids
from dq_assets.warehouse.feeds import record_fields

LINKED = ("",)  # in place of a key's fields, if the rows that link to it were erased too
_DROPPED = "(dropped with history)"  # in place of a table. The field is the name that was dropped.


class RestoredError(SetupError):
    """The warehouse may hold data that had been erased."""


class KeptKeys(Protocol):
    """The journal's copy of the secrets and the forgotten keys."""

    def secrets(self) -> list[Secret]: ...
    def decisions(self) -> dict[Listed, Decision]: ...
    def keep(self, secrets: Sequence[Secret], decided: Mapping[Listed, Decision]) -> None: ...


def reconcile(session: Session, kept: KeptKeys) -> None:
    """Makes the warehouse and the journal agree. A warehouse with no secret gets the journal's."""
    if secret.read(session) is None:
        new = kept.secrets()[0]
        session.begin(["(format)"])
        if secret.read(session) is None:  # or else another machine was first
            secret_ids.establish(session, new)
        session.commit()
    if _exchange(session, kept):
        session.begin(["(format)"])
        secret_ids.add(session, kept.secrets())
        forgotten.write(session, _judged(session, _exchange(session, kept)))
        session.commit()
        _exchange(session, kept)


def mirror(session: Session, kept: KeptKeys) -> bool:
    """Copies new decisions to the journal. Returns whether the warehouse has lost any."""
    with suppress(DqError):  # the next write reports a journal that cannot be used
        return bool(_exchange(session, kept))
    return False


def note_drops(session: Session, names: Collection[str]) -> None:
    """Lists the names that `dq drop --history` erases, so that a restore of them is noticed."""
    for name in names:
        forgotten.add(session, _DROPPED, [name], [(name,)])


def undone_drops(decided: Mapping[Listed, Decision]) -> list[str]:
    """The names that `dq drop --history` has to erase again."""
    return sorted(
        {
            json.loads(fields)[0]
            for (name, fields, _), last in decided.items()
            if name == _DROPPED and last.state == "restored"
        }
    )


def refuse_if_restored(session: Session) -> None:
    """Raises while the warehouse may hold data that was erased."""
    restored = f"{forgotten.TABLE} WHERE state = 'restored'"
    if secret.read(session) and session.count(restored):
        names = "SELECT element FROM _dq.elements UNION SELECT name FROM _dq.deliveries"
        known = {name for (name,) in session.rows(names)}
        if error := restored_error(forgotten.decisions(session), known):
            raise error


def restored_error(
    decided: Mapping[Listed, Decision], known: Collection[str]
) -> RestoredError | None:
    """Says which erasures a restore has undone, of the `known` tables that were not dropped."""
    undone = {
        k: last.at for k, last in decided.items() if last.state == "restored" and k[0] in known
    }
    steps = [_forget_again(undone)] if undone else []
    if dropped := undone_drops(decided):
        steps.append(f"Run `dq drop {shlex.join(dropped)} --history` again.")
    if not steps:
        return None
    return RestoredError(
        "the warehouse was restored from a backup made before an erasure, and may hold the erased "
        "data again.",
        " ".join([*steps, "Until then, nothing is published."]),
    )


def _forget_again(undone: Mapping[Listed, int]) -> str:
    first = min(undone.values()) // 10**9  # which is 0 if version 0.5.0 erased it
    since = f"{datetime.fromtimestamp(first, UTC):%Y-%m-%d %H:%M} UTC" if first else "the backup"
    linked = json.dumps(LINKED)
    commands = sorted(
        {
            _command(name, json.loads(fields))
            for name, fields, hash_ in undone
            if fields == linked or (name, linked, hash_) not in undone
        }
    )
    return f"Run {' and '.join(commands)} again, with all keys that were forgotten since {since}."


def _command(name: str, fields: Sequence[str]) -> str:
    if tuple(fields) == LINKED:
        return f"`dq forget {name} KEY... --linked`"
    by_field = f" --field {fields[0]}" if len(fields) == 1 else ""
    return f"`dq forget {name} KEY...{by_field}`"


def _exchange(session: Session, kept: KeptKeys) -> dict[Listed, Decision]:
    """Gives the journal the decisions that it lacks, and returns those that the warehouse does."""
    secrets, ours = secret.read_all(session), kept.decisions()
    stored = forgotten.decisions(session) if secrets else {}
    lost = {
        key: last for key, last in ours.items() if key not in stored or stored[key].at < last.at
    }
    if secrets:
        changed = (key for key in stored.keys() - lost if ours.get(key) != stored[key])
        kept.keep(secrets, {key: stored[key] for key in changed})
    return lost


def _judged(session: Session, lost: Mapping[Listed, Decision]) -> dict[Listed, Decision]:
    """Marks the lost erasures that have to be done again. A newer warehouse has no such past."""
    judged, empty_at = dict(lost), secret_ids.empty_at(session)
    suspects = defaultdict[tuple[str, str], set[str]](set)
    for (name, fields, hash_), last in lost.items():
        if last.state != "readmitted":
            judged[name, fields, hash_] = Decision(last.at, "erased")
            if last.at >= empty_at:
                suspects[name, fields].add(hash_)
    for (name, fields), hashes in suspects.items():
        if name == _DROPPED or _may_hold(session, name, tuple(json.loads(fields)), hashes):
            for listed in ((name, fields, hash_) for hash_ in hashes):
                judged[listed] = Decision(lost[listed].at, "restored")
    return judged


def _may_hold(session: Session, name: str, fields: tuple[str, ...], hashes: set[str]) -> bool:
    """A feed's own rows and letters are searched. An element is taken to have the keys' past."""
    entries = ledger.entries(session)
    if fields in ((), LINKED) or name in entries:
        return name in entries
    if any(e.inputs and name.lower() in e.definition.query.lower() for e in entries.values()):
        return True
    wanted = forgotten.Forgotten({fields: hashes}, secret.read_all(session))
    letters = f"SELECT raw FROM dead_letters WHERE name IN ({session.literals(name, UNCLAIMED)})"
    for batch in session.batches(letters, 1024):
        if any(map(wanted.may_be_in, batch[0].to_pylist())):
            return True
    return any(map(wanted.has, record_fields.stored_records(session, name, fields)))
