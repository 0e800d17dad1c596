"""Searches the warehouse for what an erasure should have removed.

The tables come from the warehouse's catalog. Each is searched only in the columns that have the
ids in question, since a key such as 7 is also a count, a quantity or the id of something else. A
table of ours whose columns have no known meaning is reported as not searched.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from dq_assets import queries
from dq_assets.config.settings import Config
from dq_assets.model.elements import DIGEST, HISTORY_SUFFIX, Element
from dq_assets.model.feeds import UNCLAIMED, Feed
from dq_assets.model.wide import CHANGES_SUFFIX
from dq_assets.privacy.erasure import elements, readers, versions
from dq_assets.privacy.erasure.fields import is_record_of
from dq_assets.privacy.erasure.rows import LETTERS, Holders, Records, Subject, letters_of, parsed
from dq_assets.privacy.forgotten import Forgotten
from dq_assets.privacy.key_texts import Key, has_key
from dq_assets.warehouse import contents, history, ledger
from dq_assets.warehouse.changes.view import key_refs, stamps_table
from dq_assets.warehouse.store import Session, digests_table, quote

# The tables of the schema `_dq` that have no key or value of any row, with what they do have.
_WITHOUT_ROWS = {
    "format": "a version number",
    "elements": "definitions, counts and checksums",
    "history": "the counts of each commit",
    "proofs": "the times, counts and keyed checksum of each commit",
    "views": "queries",
    "settings": "names and checksums",
    "forgotten": "hashes, which keep forgotten keys out",
    "secrets": "the random key of our hashes",
    "deliveries": "the names and counts of files",
    "notes": "the journal, which every erasure clears of all samples and causes",
}
_SEARCHED = ("dead_rows", "versions")


@dataclass(frozen=True)
class Findings:
    """The result of a search. It has table names and counts, and never a key."""

    found: Counter[str] = field(default_factory=Counter)  # rows that should have gone, by table
    unsearched: dict[str, str] = field(default_factory=dict)  # why a table may have more
    foreign: set[str] = field(default_factory=set)  # the tables that are not ours, in lower case


def search(session: Session, config: Config, subject: Subject) -> Findings:
    """Searches all our tables for an erasure's keys. It changes nothing.

    Current rows that the source still has are no findings, and nor are their digests and letters.
    """
    return _Search(session, config).run(subject)


class _Search:
    def __init__(self, session: Session, config: Config) -> None:
        self._session, self._config = session, config
        self._entries = ledger.entries(session)
        self._stored = ledger.with_tables(session, self._entries)
        self._histories = history.stored(session)
        self._found, self._unsearched = Counter[str](), dict[str, str]()

    def run(self, subject: Subject) -> Findings:
        foreign = self._sort_tables()
        for anchor, keys in subject.anchors.items():
            holders = elements.holders_of(anchor, self._config.elements, self._entries)
            self._search_copies(anchor, holders, keys)
            self._search_past(anchor, holders, keys)
            self._search_stamps(anchor, keys)
        if records := subject.records:
            self._search_records(records)
            self._search_readers(records, subject.anchors)
            self._name_former_readers(records)
        return Findings(+self._found, self._unsearched, foreign)

    def _sort_tables(self) -> set[str]:
        """Reports our tables that this search does not understand. Returns the users' tables."""
        session, entries = self._session, self._entries
        known = {*_WITHOUT_ROWS, *_SEARCHED}
        known.update(contents.tables_behind_views(session))
        known.update(f"digests__{name}" for name, entry in entries.items() if not entry.is_member)
        unknown = {
            f"_dq.{name}" for name in session.own_tables() - {*map(session.native_name, known)}
        }
        ours = [LETTERS, *entries, *(name + HISTORY_SUFFIX for name in self._histories)]
        others = session.table_names() - session.view_fingerprints().keys()
        others -= {name.lower() for name in [*ours, *self._config.intakes, *self._landed()]}
        unknown |= {name for name in others if name.startswith("_dq_")}
        for table in sorted(unknown):
            self._unsearched[table] = (
                "dq does not know this table, so cannot search it. If you made it, move it or "
                "rename it"
            )
        return others - unknown

    def _landed(self) -> list[str]:
        """The feeds and manifest sets that have had a delivery, even if no longer declared."""
        return [name for (name,) in self._session.rows("SELECT DISTINCT name FROM _dq.deliveries")]

    def _count(self, table: str, condition: str) -> None:
        if self._session.columns_of(table):
            self._note(table.replace('"', ""), self._session.count(f"{table} WHERE {condition}"))

    def _note(self, table: str, rows: int) -> None:
        """Two searches of one table may find the same rows, so their counts are not added."""
        self._found[table] = max(self._found[table], rows)

    def _search_copies(self, anchor: str, holders: Holders, keys: Collection[Key]) -> None:
        """Searches the tables that no sync keeps equal to the source."""
        session, held = self._session, elements.held_back(self._stored)
        for member, is_theirs in elements.held_back_rows(session, anchor, holders, keys):
            rows = session.count(f"{ledger.table_of(member)} WHERE {is_theirs}")
            self._note(member.element, rows)
        for name, member in held.items():
            if elements.has_former_ids(member, anchor, self._entries):
                self._unsearched[name] = (
                    "it still has the ids of an earlier key. Sync it, or drop it"
                )
        left_over = holders.keys() - self._config.elements.keys() - held.keys()
        if left_over:
            rows_with = elements.rows_with(session, {n: holders[n] for n in left_over}, keys, ())
            for name, rows in rows_with.items():
                self._note(name, rows)

    def _search_past(self, anchor: str, holders: Holders, keys: Collection[Key]) -> None:
        session, declared = self._session, self._config.elements
        for name, is_theirs in elements.removed_digests(session, holders, keys).items():
            self._count(digests_table(name), is_theirs)
        for table, rows in versions.remaining(session, anchor, keys, declared).items():
            self._note(table, rows)
        self._note(LETTERS, len(elements.past_letters(session, holders, keys, declared)))
        self._count("_dq.dead_rows", elements.has_no_letter(session, holders, declared))

    def _search_stamps(self, anchor: str, keys: Collection[Key]) -> None:
        """A deleted row's stamp keeps its key for readers, and must have no hash of its values."""
        entry, table = self._stored.get(anchor), stamps_table(anchor)
        if entry and entry.has_changes and self._session.columns_of(table):
            refs, ids = key_refs(len(entry.columns)), (quote(c.name) for c in entry.columns)
            same = " AND ".join(map("a.{} = s.{}".format, ids, refs))
            is_gone = f"NOT EXISTS (SELECT 1 FROM {ledger.table_of(entry)} AS a WHERE {same})"
            is_theirs = has_key(self._session, table, [refs], keys)
            hashed = f"(SELECT * FROM {table} WHERE {DIGEST.name} >= 0 AND {is_theirs})"
            self._note(
                anchor + CHANGES_SUFFIX, self._session.count(f"{hashed} AS s WHERE {is_gone}")
            )

    def _search_records(self, records: Records) -> None:
        session, table = self._session, quote(records.name)
        if session.has_table(records.name):
            self._count(table, is_record_of(session, records.intake, records.fields, records.keys))
        is_feed = isinstance(records.intake, Feed)
        if not is_feed:
            is_theirs = has_key(session, "_dq.versions", [records.fields], records.keys)
            self._count("_dq.versions", f"name = {session.literals(records.name)} AND {is_theirs}")
        wanted, letters = Forgotten(), 0
        wanted.add(records.fields, records.keys)
        for letter in letters_of(session, [records.name, UNCLAIMED]):
            record = parsed(letter["raw"]) if is_feed and letter["name"] == records.name else None
            is_whole = isinstance(record, dict) and record.keys() >= {*records.fields}
            letters += wanted.resembles(record) if is_whole else wanted.may_be_in(letter["raw"])
        self._note(LETTERS, letters)

    def _search_readers(self, records: Records, anchors: Collection[str]) -> None:
        """Searches the elements that read the feed. `anchors` have been searched by their ids."""
        session, held = self._session, elements.held_back(self._stored)
        found = readers.readers_of(session, self._config, records.name)
        for element in (element for element in found if element.name in self._entries):
            name = element.name
            self._note(f"_dq.digests__{name}", readers.removed_digests(session, name))
            if self._entries[name].inputs == readers.OUTDATED and name not in held:
                self._unsearched[element.synced_with] = (
                    f"it reads {records.name}, and could not be synced. Fix that, and run "
                    "`dq forget` again"
                )
            if name in held and element.anchor not in anchors:
                self._unsearched[name] = f"it reads {records.name}, and is held back. Sync it"
            if name in self._histories:
                self._search_history(element, records, anchors)
        self._count(LETTERS, readers.is_past_letter(session, [element.name for element in found]))

    def _search_history(self, element: Element, records: Records, anchors: Collection[str]) -> None:
        """A version that has the records' fields says whose it is. No other ended version does."""
        session, table = self._session, quote(element.history_name)
        in_doubt = "valid_to IS NOT NULL" if element.history else "TRUE"
        if columns := readers.field_columns(session, element, self._entries[element.name], records):
            is_set = (f"{quote(name)} IS NOT NULL" for name in columns)
            tells = " AND ".join([readers.has_present_key(session, element), *is_set])
            self._count(table, f"{tells} AND {has_key(session, table, [columns], records.keys)}")
            in_doubt += f" AND NOT ({tells})"
        elif element.name in anchors and not element.members:
            return  # it has nothing but the ids
        if rows := session.count(f"{table} WHERE {in_doubt}"):
            self._unsearched[element.history_name] = (
                f"{rows:,} of its versions may have come from these records of {records.name}. "
                f"Erase the person's versions with `dq forget {element.anchor}`, or drop the "
                "history"
            )

    def _name_former_readers(self, records: Records) -> None:
        """Reports the elements that read the feed when they were last synced, and no longer do."""
        dialect = self._config.warehouse.dialect
        now = {e.name for e in readers.readers_of(self._session, self._config, records.name)}
        for name, entry in self._stored.items():
            if name in now or not entry.inputs:
                continue
            if records.name.lower() in queries.table_names(entry.definition.query, dialect):
                self._unsearched[name] = f"it used to read {records.name}. Sync it, or drop it"
