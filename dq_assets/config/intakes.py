"""Builds feeds and manifest sets from their part of `dq.yaml`."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

from dq_assets.config.fields import fields_of
from dq_assets.config.mistakes import suggest_name
from dq_assets.config.spec import FeedSpec, InboxSpec, ManifestsSpec
from dq_assets.config.urls import local_path, location_of
from dq_assets.errors import ConfigError
from dq_assets.model.elements import JsonSchema, LagLimits
from dq_assets.model.feeds import CsvSettings, Feed, Inbox, ManifestSet
from dq_assets.model.locations import Location, RemotePath

_SFTP_SETTLE = timedelta(seconds=30)  # an upload is written in place, and may stall


def inbox_of(name: str, spec: InboxSpec, lag: LagLimits, home: Path, where: str) -> Inbox:
    folder, pattern = _split_glob(home, spec.path) if spec.path else (home, None)
    lag = lag if spec.lag else LagLimits(timedelta(0), timedelta(0))  # by default, no grace
    volume = isinstance(spec, FeedSpec) and spec.volume
    inbox = spec.build(
        Inbox, volume=volume, name=name, folder=folder, pattern=pattern, lag=lag, declared_at=where
    )
    is_sftp = isinstance(folder, RemotePath) and folder.server.scheme == "sftp"
    is_default = "settle" not in spec.model_fields_set
    return replace(inbox, settle=_SFTP_SETTLE) if is_sftp and is_default else inbox


def _split_glob(home: Path, text: str) -> tuple[Location, str]:
    """Splits an inbox's `path` into the folder before its first wildcard, and a pattern."""
    path = location_of(text, Path())
    parts = path.parts if isinstance(path, Path) else path.path.split("/")
    fixed = next((i for i, part in enumerate(parts) if set(part) & set("*?[")), len(parts))
    folder: Location
    if isinstance(path, Path):
        folder = local = home.joinpath(*parts[:fixed]).resolve()
        is_file = local.is_file() or (local.suffix and not local.is_dir())
    else:
        folder = RemotePath(path.server, "/".join(parts[:fixed]))
        is_file = Path(path.name).suffix and not text.endswith("/")
    if not (pattern := "/".join(parts[fixed:])):  # one file, or a whole folder
        return (folder.parent, folder.name) if is_file else (folder, "*")
    return folder, f"{pattern}/*" if pattern.endswith("**") else pattern


def feed_of(
    inbox: Inbox, spec: FeedSpec, schema: JsonSchema, reserved_names: tuple[str, ...] = ()
) -> Feed:
    fields = fields_of(schema, reserved_names)
    types = {field.name: field.column_type for field in fields}
    for name in spec.key:
        if name not in types:
            raise ConfigError(
                f"the key {name!r} is not a property of the schema.", suggest_name(name, types)
            )
        if types[name] == "JSON":
            raise ConfigError(
                f"the key {name!r} has no single plain type in the schema.",
                "Give that property one `type`, such as string or integer.",
            )
    try:
        "".encode(spec.csv.encoding or "utf-8")
    except LookupError:
        raise ConfigError(
            f"{spec.csv.encoding!r} is not an encoding.", "Use a name such as utf-8 or cp1251."
        ) from None
    csv = spec.csv.build(CsvSettings, nulls=tuple(map(str, spec.csv.nulls)))
    key, sheet = tuple(spec.key), tuple(spec.sheet)
    return spec.build(
        Feed, inbox=inbox, schema=schema, fields=fields, key=key, csv=csv, sheet=sheet, rejects=None
    )


def rejects_of(text: str, spec: FeedSpec, inboxes: Iterable[Inbox], home: Path) -> Location:
    """Parses a feed's `rejects`, given as `text` with its variables filled in."""
    if spec.sensitive and not spec.sensitive_rejects:
        raise ConfigError(
            "the feed is sensitive, and the spreadsheets in `rejects` would hold whole records.",
            "Add `sensitive_rejects: true` only if everyone who can read that folder may see them.",
        )
    folder = location_of(text, home)
    folder = folder.resolve() if isinstance(folder, Path) else folder
    if "*" in folder.name or folder.name.endswith(".xlsx"):
        raise ConfigError(
            "`rejects` must name a folder, and this is a pattern or a file.",
            "Name only the folder. dq chooses the names of the spreadsheets in it.",
        )
    for inbox in inboxes:
        if inbox.pattern and inbox.folder == folder:
            raise ConfigError(
                f"`rejects` names the inbox of {inbox.name}, where dq would read its own "
                "spreadsheets back as if somebody had mended them.",
                "Name another folder. A subfolder of the inbox is allowed.",
            )
    return folder


def manifest_set_of(inbox: Inbox, spec: ManifestsSpec, home: Path) -> ManifestSet:
    folder = local_path(spec.schemas, "Save the schemas in the project, and name their folder.")
    if not (schemas := (home / folder).resolve()).is_dir():
        raise ConfigError(f"{schemas} is not a folder.", "Name the folder of the JSON Schemas.")
    return ManifestSet(inbox, schemas, spec.authority, tuple(spec.external))
