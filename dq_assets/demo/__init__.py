"""A sample shop, and a few days in its life."""

import tempfile
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from importlib.resources import files
from pathlib import Path

from filelock import FileLock

from dq_assets.demo.shop import Shop
from dq_assets.errors import UsageError
from dq_assets.model.outcomes import AlreadyDone, Failed, Synced
from dq_assets.project import Project

FOLDER = "dq-demo"

_MARK = ".dq-demo"


def play(folder: Path) -> Iterator[str | Synced | AlreadyDone]:
    """Builds the shop in `folder`, and tells what happens to it."""
    _clear(folder)
    (folder / "dq.yaml").write_text((files("dq_assets.demo") / "dq.yaml").read_text())
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    start = midnight - timedelta(days=3)
    shop = Shop(folder / "shop.db")
    shop.open(start - timedelta(hours=12))
    yield f"A shop's database is in {folder}. Three days ago it was loaded for the first time:"
    for outcome in Project(folder, now=start).iter_sync():
        if isinstance(outcome, Failed):
            raise outcome.error
        yield outcome
    for day in range(3):
        shop.trade(start + timedelta(days=day, hours=12))
    shop.run("UPDATE items SET sku = 'n/a' WHERE item_id = 7")
    yield "It has traded since, and three days are owed. Materialize them in the UI, or `dq sync`."


def ensure_shop(folder: Path = Path(FOLDER)) -> Path:
    """The demo's folder, built if it is not there. Dagster's processes all ask at once."""
    folder.mkdir(exist_ok=True)
    with FileLock(folder / f"{_MARK}.lock"):
        if not (folder / "warehouse.duckdb").exists():
            list(play(folder))
    return folder


def _clear(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    contents = [path for path in folder.iterdir() if not path.name.startswith(_MARK)]
    if contents and not (folder / _MARK).exists():
        raise UsageError(
            f"{folder} holds files that are not the demo's.", "Name a new folder with --project."
        )
    (folder / _MARK).touch()
    if contents:  # somebody may have edited or added files
        earlier = Path(tempfile.mkdtemp(prefix=f"{_MARK}-earlier-", dir=folder))
        for path in contents:
            path.rename(earlier / path.name)
