"""Renders a report's contents as one HTML file, and writes that atomically."""

import base64
import hashlib
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from importlib.resources import files
from itertools import groupby
from pathlib import Path
from zoneinfo import ZoneInfo

import jinja2
from markupsafe import Markup

from dq_assets.errors import SetupError
from dq_assets.model.plurals import count
from dq_assets.model.troubles import Trouble
from dq_assets.report.contents import Contents
from dq_assets.report.days import Day, Mark, sentence
from dq_assets.report.packing import pack

_ALIKE = 4  # troubles with one headline and next step, from which they make one entry


def render(contents: Contents, link: Callable[[str], str]) -> str:
    """`link` gives the address of a table's asset in Dagster, or for "" that of all assets."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("dq_assets.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    environment.filters |= {
        "time": partial(_time, zone=contents.calendar.zone),
        "ago": lambda moment: _ago(contents.now - moment),
        "counted": count,
        "sentence": sentence,
        "strip": _strip,
        "tally": _tally,
    }
    script = (files("dq_assets.report") / "templates" / "details.js").read_text(encoding="utf-8")
    marks = Counter(day.mark.letter for subject in contents.subjects for day in subject.days)
    return environment.get_template("report.html").render(
        **vars(contents),
        entries=_entries(contents.troubles),
        levels={trouble.table: trouble.level for trouble in reversed(contents.troubles)},
        legend=[(mark, marks[mark.letter]) for mark in reversed(Mark) if marks[mark.letter]],
        link=link,
        data=pack(contents),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def write(path: Path, page: str) -> None:
    """Replaces the file at once, so that a reader has either the old page or the new one."""
    target = path.resolve()
    draft = target.with_name(f".dq-{uuid.uuid4().hex}.tmp")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        draft.write_text(page, encoding="utf-8", errors="backslashreplace", newline="\n")
        with suppress(FileNotFoundError):
            draft.chmod(target.stat().st_mode)
        draft.replace(target)
    except OSError as error:
        remedy = "Free some disk space, or name a file in a folder that dq may write to."
        raise SetupError(f"cannot write {path}: {error.strerror}.", remedy) from error
    finally:
        with suppress(OSError):
            draft.unlink()


def _entries(troubles: Sequence[Trouble]) -> list[list[Trouble]]:
    """One cause that has hit many tables is one entry, so that it hides no other."""
    keys = [(trouble.level, trouble.headline, trouble.next_step) for trouble in troubles]
    times = Counter(keys)
    entries: dict[object, list[Trouble]] = {}
    for place, (key, trouble) in enumerate(zip(keys, troubles, strict=True)):
        entries.setdefault(key if times[key] >= _ALIKE else place, []).append(trouble)
    return list(entries.values())


def _strip(days: Iterable[Day]) -> Markup:
    """A row's cells. Equal neighbours are one element, whose background repeats."""
    runs = ((letter, len(list(run))) for letter, run in groupby(d.mark.letter for d in days))
    cells = (f"<i class={c} style=--n:{n}></i>" if n > 1 else f"<i class={c}></i>" for c, n in runs)
    return Markup("".join(cells))  # which has only our own letters, and numbers


def _tally(days: Iterable[Day]) -> str:
    """A row's cells in words, for a screen reader."""
    times = Counter(day.mark.words for day in days if day.mark is not Mark.NOTHING)
    return ", ".join(f"{n} {words.lower()}" for words, n in times.items()) or "nothing due"


def _time(moment: datetime, zone: ZoneInfo) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M}"


def _ago(duration: timedelta) -> str:
    minutes = max(int(duration.total_seconds()) // 60, 0)
    if minutes >= 48 * 60:
        return f"{minutes // (24 * 60):,} days ago"
    if minutes >= 120:
        return f"{minutes // 60} hours ago"
    return f"{minutes} min ago" if minutes else "just now"
