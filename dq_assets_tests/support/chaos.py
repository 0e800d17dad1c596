"""A shop with owed days, for tests in which processes die."""

from dq_assets_tests.support.lab import label, ordered, stamp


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
        f"UPDATE items SET sku = 'far too long', at_ = {stamp(day)} WHERE id % 23 = {day % 23}",
        f"INSERT INTO items VALUES ({1000 + day}, 'NEW', {stamp(day)})",
        f"DELETE FROM items WHERE id = {995 + day}",
    )


def assert_whole(lab, first_day, last_day):
    """Every table equals its query, and each day was committed exactly once."""
    days = [(label(day),) for day in range(first_day, last_day + 1)]
    for element in lab.project().elements():
        rows = lab.db.rows(element.query)
        invalid = [row for row in rows if row[-1] == "far too long"]
        assert lab.table(element.name) == ordered(set(rows) - set(invalid)), element.name
        assert ordered(lab.letters(name=element.name)) == ordered(invalid)
        own = f"FROM _dq.history WHERE element = '{element.name}'"
        once = lab.sql(f"SELECT period {own} AND NOT verified ORDER BY 1")
        assert len(once) == len(set(once)), element.name
        assert lab.sql(f"SELECT DISTINCT period {own} ORDER BY 1") == days, element.name
        assert lab.sql(f"SELECT resync {own} AND resync IS NOT NULL") == [("first load",)]
