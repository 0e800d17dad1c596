"""`dq demo`: a sample shop, synced through nine days of changes and failures."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from dq_assets.demo.story import Scene, Story
from dq_assets.errors import UsageError

FOLDER = "dq-demo"

_MARK = ".dq-demo"  # a file of this name marks a folder as the demo's


def play(folder: Path) -> Iterator[Scene]:
    """Builds the shop in `folder`, and yields the captions and results to print."""
    _clear(folder)
    return Story(folder).scenes()


def ensure_shop(folder: Path = Path(FOLDER)) -> Path:
    """Builds the demo unless it exists. Several of Dagster's processes call this at once."""
    folder.mkdir(exist_ok=True)
    with FileLock(folder / f"{_MARK}.lock"):
        if not (folder / "warehouse.duckdb").exists():
            list(play(folder))
    return folder


def _clear(folder: Path) -> None:
    """Moves an earlier demo's files into a subfolder, since somebody may have edited them."""
    folder.mkdir(parents=True, exist_ok=True)
    contents = [path for path in folder.iterdir() if not path.name.startswith(_MARK)]
    if contents and not (folder / _MARK).exists():
        raise UsageError(
            f"{folder} holds files that are not the demo's.", "Name a new folder with --project."
        )
    (folder / _MARK).touch()
    if contents:
        earlier = Path(tempfile.mkdtemp(prefix=f"{_MARK}-earlier-", dir=folder))
        for path in contents:
            path.rename(earlier / path.name)
