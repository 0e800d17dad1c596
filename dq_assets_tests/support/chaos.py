"""A shop with owed days, for tests in which processes die."""

from itertools import cycle

from dq_assets_tests.support.lab import label, ordered, stamp
from dq_assets_tests.support.orders import stored_tables

TOO_LONG = "far too long"


def open_shop(lab, elements, day):
    lab.items(60)
    lab.db.run("CREATE INDEX ON items (at_)")
    queries = {
        f"sku_{n}": f"SELECT id, sku FROM items WHERE id <> {n}" for n in range(elements - 1)
    }
    lab.save(
        anchors={"things": {"query": "SELECT id FROM items", "changed_at": "at_"}},
        attributes={
            name: {
                "anchor": "things",
                "query": query,
                "changed_at": "at_",
                "schema": {"maxLength": 9},
            }
            for name, query in queries.items()
        },
        defaults={"min_valid": 0.5},
    )
    lab.sync("*", day)


def trade(lab, day):
    lab.db.run(
        f"UPDATE items SET sku = 'D{day}', at_ = {stamp(day)} WHERE id % 7 = {day % 7}",
        f"UPDATE items SET sku = '{TOO_LONG}', at_ = {stamp(day)} WHERE id % 23 = {day % 23}",
        f"INSERT INTO items VALUES ({1000 + day}, 'NEW', {stamp(day)})",
        f"DELETE FROM items WHERE id = {995 + day}",
    )


def assert_whole(lab, first_day, last_day):
    """Every hand-written element equals its query, and each day was committed exactly once."""
    days = [(label(day),) for day in range(first_day, last_day + 1)]
    for element in (element for element in lab.project().elements() if not element.table):
        rows = lab.db.rows(element.query)
        invalid = [row for row in rows if row[-1] == TOO_LONG]
        assert lab.table(element.name) == ordered(set(rows) - set(invalid)), element.name
        assert ordered(lab.letters(name=element.name)) == ordered(invalid)
        own = f"FROM _dq.history WHERE element = '{element.name}'"
        once = lab.sql(f"SELECT period {own} AND NOT verified ORDER BY 1")
        assert len(once) == len(set(once)), element.name
        assert lab.sql(f"SELECT DISTINCT period {own} ORDER BY 1") == days, element.name
        assert lab.sql(f"SELECT resync {own} AND resync IS NOT NULL") == [("first load",)]


class Lines:
    """The shop's `tables:` entry, large enough for row versions. Its members fail in turn."""

    TURNS = (  # each statement, with the member that is held back after it
        ("UPDATE lines SET qty = -1, at_ = {at} WHERE id = 0", "lines__qty"),
        ("UPDATE lines SET qty = 0, at_ = {at} WHERE id = 0", None),
        ("ALTER TABLE lines RENAME note TO remark", "lines__note"),
        ("ALTER TABLE lines RENAME remark TO note", None),
    )

    def __init__(self, lab, day):
        self.lab, self.turns, self.held, self.held_rows = lab, cycle(self.TURNS), None, None
        lab.db.run(
            "CREATE TABLE lines AS SELECT n / 2 AS id, n % 2 AS part, 'S' || n AS sku, n AS qty, "
            f"'N' AS note, {stamp(day)}::timestamp AS at_ FROM generate_series(0, 5999) AS n"
        )
        columns = {
            "sku": {"schema": {"maxLength": 9}},
            "qty": {"schema": {"minimum": 0}, "on_invalid": "halt"},
            "note": None,
        }
        lab.declare_table("lines", key=["id", "part"], columns=columns, changed_at="at_")

    def take_turn(self, day):
        """Makes a member fail from `day` on, or lets it rejoin."""
        statement, self.held = next(self.turns)
        self.held_rows = self.held and self.lab.table(self.held)
        self.lab.db.run(statement.format(at=stamp(day)))

    def trade(self, day):
        at = stamp(day)
        self.lab.db.run(
            f"UPDATE lines SET sku = 'D{day}', qty = qty + 1, at_ = {at} "
            f"WHERE id % 97 = {day % 97} AND id > 0",
            f"UPDATE lines SET sku = '{TOO_LONG}' WHERE id = {1 + day % 23}",
            f"INSERT INTO lines VALUES ({9000 + day}, 0, 'NEW', 1, 'N', {at})",
            f"DELETE FROM lines WHERE id = {8993 + day}",
        )

    def assert_whole(self, last_day):
        """Each element equals its query, or is held back as it was. No change was logged twice."""
        lab = self.lab
        for column in (None, "sku", "qty", "note"):
            name = f"lines__{column}" if column else "lines"
            rows = lab.table(name)
            own = f"FROM _dq.history WHERE element = '{name}'"
            assert lab.sql(f"SELECT sum(inserted - deleted) {own}") == [(len(rows),)], name
            once = lab.sql(f"SELECT period {own} AND NOT verified")
            assert len(once) == len(set(once)), name
            if name == self.held:
                assert rows == self.held_rows, name
                continue
            read = lab.db.rows(f"SELECT id, part{f', {column}' if column else ''} FROM lines")
            invalid = [row for row in read if row[-1] == TOO_LONG]
            assert rows == ordered(set(read) - set(invalid)), name
            assert ordered(lab.letters(name=name)) == ordered(invalid), name
            assert lab.sql(f"SELECT max(period) {own}") == [(label(last_day),)], name
        assert [row[:2] for row in lab.table("lines__wide")] == lab.table("lines")
        assert len(stored_tables(lab)) == (2 if self.held else 1)
