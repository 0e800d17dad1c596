"""The demo's script: nine days of the sample shop. Every result comes from a real run."""

import os
import shutil
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from dq_assets.demo.shop import Shop
from dq_assets.ingest.dead_letters import load_fix
from dq_assets.model.following import Notice
from dq_assets.model.ingested import Ingested
from dq_assets.model.outcomes import Failed, Outcome
from dq_assets.model.periods import format_duration
from dq_assets.project import Project

Scene = str | Outcome | Ingested  # a caption or a result

_HERE = Path(__file__).parent
_SHOWN = "items__sku"


class Story:
    """Runs the script. Days count from today, so day -1 is yesterday."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._shop = Shop(folder / "shop.db")
        self._today = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)

    def scenes(self) -> Iterator[Scene]:
        caches = shutil.ignore_patterns("__*")
        shutil.copytree(_HERE / "project", self._folder, ignore=caches, dirs_exist_ok=True)
        yield "These are nine days of a sample shop. The demo causes every error on purpose.\n"
        yield "1. The first load. A table is read once, and each column is an element of its own."
        self._shop.create(self._at(-9, 12))
        yield from self._sync(-8, "items", _SHOWN, "items__category", "stock__quantity")
        yield "\n2. A day with all five kinds of change: new, edited, filled, emptied and deleted."
        self._simulate(-8)
        yield from self._sync(-7, _SHOWN)
        yield from self._outage()
        yield from self._rename()
        yield from self._supplier()
        yield from self._manifests()
        yield "\n7. Up to today. Somebody typed n/a for a SKU, and left the timestamp alone."
        self._simulate(-3, -2, -1)
        self._shop.run("UPDATE items SET sku = 'n/a' WHERE item_id = 7")
        project = Project(self._folder)
        yield from _shown(project.sync(*(e.name for e in project.elements() if e.catch_up)), _SHOWN)
        yield from self._following(project)
        project.diff()
        yield from self._warnings(project)
        yield "\nitems__price is three days behind. Launch a backfill in the UI, or run `dq sync`."

    def _following(self, project: Project) -> Iterator[Scene]:
        yield "\n8. The table reviews is followed, so nothing needs an edit when it gains a column."
        yield from self._migrate(project, "ADD language TEXT DEFAULT 'en'")
        yield "   Its column stars is renamed to rating. SQLite shows that as a drop and an add."
        yield from self._migrate(project, "RENAME stars TO rating")
        columns = project.sql("SELECT * EXCLUDE (_dq_rejected) FROM reviews__wide").columns
        yield f"   reviews__wide has {', '.join(columns)}. edit_token looks secret, and stays out."

    def _migrate(self, project: Project, change: str) -> Iterator[Scene]:
        self._shop.run(f"ALTER TABLE reviews {change}")
        notices: list[Notice] = []
        yield from _shown(list(project.iter_sync("reviews", on_notice=notices.append)), "reviews")
        yield from (f"   {notice}" for notice in notices)

    def _warnings(self, project: Project) -> Iterator[Scene]:
        yield "\n9. A listed table gains a column, and some stock breaks the shop's Pandera check."
        self._shop.run("ALTER TABLE items ADD weight_grams INTEGER")
        project.probe_due()
        project.test()
        for problem in project.problems():
            if problem.topic in ("drift", "check") and not problem.is_notice:
                yield f"   {problem.name}: {problem.headline}. {problem.detail}"

    def _outage(self) -> Iterator[Scene]:
        yield "\n3. Nothing runs for three days. The missed days are then loaded, oldest first."
        self._simulate(-7, -6, -5)
        project = self._project(-4, 2)
        for day in (-7, -6, -5):
            yield f"   The lag is {format_duration(project.status(_SHOWN)[0].lag)}."
            yield from _shown(project.sync(through=f"{self._at(day):%F}"), _SHOWN)
        yield f"   The lag is {format_duration(project.status(_SHOWN)[0].lag)}."

    def _rename(self) -> Iterator[Scene]:
        yield "\n4. A column is renamed upstream. It fails alone, and the other columns go on."
        self._simulate(-4)
        self._shop.run("ALTER TABLE items RENAME sku TO sku_code")
        outcomes = {outcome.element: outcome for outcome in self._project(-3).sync()}
        yield from (outcomes[name] for name in (_SHOWN, "items__name", "items__category"))
        yield "   It is renamed back."
        self._shop.run("ALTER TABLE items RENAME sku_code TO sku")
        yield from self._sync(-3, _SHOWN)

    def _supplier(self) -> Iterator[Scene]:
        yield "\n5. A supplier's file has bad prices. They are fixed by a function, and replayed."
        project = self._deliver("orders", "orders.csv")
        yield from project.ingest("orders")
        fix = load_fix(f"{self._folder / 'fix.py'}:mend", self._folder)
        replayed = project.replay(project.dead_letters("orders").export(), fix)
        landed = project.sql("SELECT * FROM orders")
        yield f"   {len(replayed)} dead letters are replayed. orders has {len(landed)} rows."

    def _manifests(self) -> Iterator[Scene]:
        yield "\n6. One manifest is loaded whole. Another has one bad record, and is rejected."
        yield from self._deliver("surveys", "north.json", "south.json").ingest("surveys")

    def _deliver(self, inbox: str, *names: str) -> Project:
        (folder := self._folder / "inbox" / inbox).mkdir(parents=True)
        for name in names:
            path = shutil.copyfile(_HERE / "deliveries" / name, folder / name)
            os.utime(path, (self._at(-3, 6).timestamp(),) * 2)
        return self._project(-3, 6)

    def _at(self, day: int, hour: float = 0) -> datetime:
        return self._today + timedelta(days=day, hours=hour)

    def _project(self, day: int, hour: float = 0.25) -> Project:
        return Project(self._folder, now=self._at(day, hour))

    def _simulate(self, *days: int) -> None:
        for day in days:
            self._shop.simulate_day(self._at(day, 12))

    def _sync(self, day: int, *shown: str) -> Iterator[Outcome]:
        return _shown(self._project(day).sync(), *shown)


def _shown(outcomes: list[Outcome], *names: str) -> Iterator[Outcome]:
    """Yields the outcomes of the named elements, and raises if any sync failed."""
    for outcome in outcomes:
        if isinstance(outcome, Failed):
            raise outcome.error
        if outcome.element in names:
            yield outcome
