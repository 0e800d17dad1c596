"""The names under which delivered files are stored and shown.

A name is the file's path, relative to the project if it is inside, or its URL. A part that may
hold a value is replaced by a keyed hash, so `inbox/signups/email=ann@example.com/ann.csv` becomes
`inbox/signups/email=hidden-5c1e09d2b7a4f863/hidden-90be41c7d3a25f18.csv`. Equal parts get equal
hashes, so names and partitions compare as the paths do.
"""

import hashlib
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote

from dq_assets.model.deliveries import Delivery
from dq_assets.model.feeds import Feed, partition_of, plain_name
from dq_assets.model.locations import Location, RemotePath, Server, split_url
from dq_assets.privacy.secret import Secret
from dq_assets.remote import files

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESSIV

_HIDDEN = re.compile("hidden-[0-9a-f]{16}")
# Only these endings are kept, since any other may be part of a name, as in `ann.smith`.
_ENDING = re.compile(r"(\.(csv|tsv|txt|log|jsonl?|ndjson|parquet|xls[xmb]?|ods|gz|zip))*\Z", re.I)


@dataclass(frozen=True)
class Hiding:
    """Which parts of one feed's paths are hidden."""

    everything: bool = False  # apart from `declared`, the endings, and the names before a `=`
    declared: tuple[str, ...] = ()  # the paths in dq.yaml, whose fixed beginnings hold no value
    fields: tuple[str, ...] = ()  # the plain names of fields whose folders' values are hidden

    def keeping(self, earlier: "Hiding") -> "Hiding":
        """Adds what was hidden earlier. A hash cannot be undone, so that must stay hidden."""
        fields = tuple(sorted({*self.fields, *earlier.fields}))
        return Hiding(self.everything or earlier.everything, self.declared, fields)

    def __bool__(self) -> bool:
        return self.everything or bool(self.fields)


@dataclass(frozen=True)
class FileNames:
    """Turns paths into names and back.

    Args:
        home: The project's folder.
        hidings: What is hidden, by the name of the feed or `UNCLAIMED`.
        secret: Returns the key of the hashes. It is called only if something is hidden.
        servers: Those of the inboxes. A name leads to no other server.
    """

    home: Path
    hidings: Mapping[str, Hiding]
    secret: Callable[[], Secret]
    servers: Collection[Server] = ()

    def of(self, name: str, path: Location | str) -> str:
        """Returns the name of a feed's file. A name that is hidden already stays as it is."""
        file = clear_name(path, self.home)
        if not (hiding := self.hidings.get(name)):
            return file
        parts = file.split("/")
        hidden = self._hidden_parts(parts)
        shown = self._declared_start(hidden, hiding.declared) if hiding.everything else parts
        for position, part in enumerate(parts):
            field = _field_of(part) if position < len(parts) - 1 else ""
            if field and (hiding.everything or plain_name(unquote(field)) in hiding.fields):
                continue
            hidden[position] = shown[position] if position < len(shown) else hidden[position]
        return "/".join(hidden)

    def shown_path(self, name: str, path: Location | str) -> str:
        """Returns the file's whole path, with the same parts hidden as in its name."""
        if not self.hidings.get(name):
            return str(path)
        file = self.of(name, path)
        return file if split_url(path) else str(self.home / file)

    def journal_key(self, name: str, path: Location | str) -> str:
        return f"{name} {self.shown_path(name, path)!a}"

    def journal_key_of_name(self, name: str, file: str) -> str:
        """Returns the key of the file that a delivery names, without a look into its folder."""
        return f"{name} {file if split_url(file) else str(self.home / file)!a}"

    def locate(self, file: str | Path) -> Location:
        """Returns the path that a name stands for. It does not exist if the file is gone."""
        root, path = split_url(file) or ("", "")
        server = next((server for server in self.servers if str(server) == root), None)
        location = RemotePath(server, path) if server else self.home / file
        if not is_hidden(str(file)):
            return location
        if isinstance(location, RemotePath):
            return self._remote_match(location)
        return next(self._matches(Path(location.anchor), location.parts[1:]), location)

    def is_name_of(self, stored: str, file_name: str) -> bool:
        """Whether the last part of a name, hidden or not, stands for `file_name`."""
        return stored == file_name or (is_hidden(stored) and stored == self._hide(file_name, True))

    def with_folders(self, delivery: Delivery, folders: Mapping[str, str]) -> Delivery:
        """Adds the folders' values that the delivery's name hides, encrypted, for a replay."""
        if partition_of(delivery.file) == folders:
            return delivery
        encrypted = self._cipher().encrypt(json.dumps(folders).encode(), None)
        return replace(delivery, folders=encrypted.hex())

    def folders_of(self, delivery: Delivery) -> dict[str, str] | None:
        """Returns the values in a delivery's folder names, or None if they have been erased."""
        if encrypted := delivery.folders:
            return dict(json.loads(self._cipher().decrypt(bytes.fromhex(encrypted), None)))
        folders = partition_of(delivery.file)
        return None if any(map(is_hidden, folders.values())) else folders

    def _hidden_parts(self, parts: list[str]) -> list[str]:
        return [self._hide(part, is_file=n == len(parts)) for n, part in enumerate(parts, 1)]

    def _hide(self, part: str, is_file: bool) -> str:
        before, text, after = "", part, ""
        if is_file and (ending := _ENDING.search(part)):
            text, after = part[: ending.start()], ending[0]
        elif field := _field_of(part):
            before, text = f"{field}=", unquote(part.partition("=")[2])
        if not part or _HIDDEN.fullmatch(text):
            return part
        return f"{before}hidden-{self.secret().hash(f'file name {text}')[:16]}{after}"

    def _declared_start(self, hidden: list[str], declared: Iterable[str]) -> list[str]:
        """Returns the longest beginning of a declared path that these hidden parts begin with."""
        longest: list[str] = []
        for parts in (path.split("/") for path in declared):
            pairs = zip(hidden, self._hidden_parts(parts), strict=False)
            same = [*(ours == theirs for ours, theirs in pairs), False].index(False)
            longest = max(longest, parts[:same], key=len)
        return longest

    def _matches(self, folder: Path, parts: tuple[str, ...]) -> Iterator[Path]:
        part, rest = parts[0], parts[1:]
        entries = [folder / part]
        if is_hidden(part):
            with suppress(OSError):
                listed = {entry: clear_name(entry, folder) for entry in folder.iterdir()}
                entries = [e for e, text in listed.items() if self._hide(text, not rest) == part]
        for entry in entries:
            if rest:
                yield from self._matches(entry, rest)
            elif entry.exists():
                yield entry

    def _remote_match(self, hidden: RemotePath) -> RemotePath:
        parts = hidden.path.split("/")
        clear = next(number for number, part in enumerate(parts) if is_hidden(part))
        folder, rest = RemotePath(hidden.server, "/".join(parts[:clear])), parts[clear:]
        with suppress(files.NoFolderError):
            for name, file in files.listing(folder, "/".join("*" * len(rest))).items():
                if self._hidden_parts(_printable(name).split("/")) == self._hidden_parts(rest):
                    return RemotePath(hidden.server, f"{folder.path}/{name}", files.file_stat(file))
        return RemotePath(hidden.server, hidden.path, files.GONE)

    def _cipher(self) -> "AESSIV":
        from cryptography.hazmat.primitives.ciphers.aead import AESSIV

        return AESSIV(hashlib.sha256(f"values of folders {self.secret().value}".encode()).digest())


def clear_name(path: Location | str, home: Path) -> str:
    """Returns a file's name with nothing hidden."""
    if isinstance(path, RemotePath) or split_url(path):
        return _printable(str(path))
    path = Path(path)
    return _printable((path.relative_to(home) if path.is_relative_to(home) else path).as_posix())


def _printable(name: str) -> str:
    return name.encode(errors="backslashreplace").decode()


def is_hidden(file: str) -> bool:
    return _HIDDEN.search(file) is not None


def as_record(folders: Mapping[str, str], feed: Feed) -> dict[str, str]:
    """Returns folders' values by the fields that they fill, to compare with forgotten keys."""
    texts, record = {plain_name(name): text for name, text in folders.items()}, {}
    for field in feed.fields:
        if (text := texts.get(plain_name(field.name))) is not None:
            is_number = "integer" in field.types and "string" not in field.types
            record[field.name] = re.sub(r"^0+(?=\d+$)", "", text) if is_number else text
    return record


def _field_of(folder: str) -> str:
    """Returns `email` for the folder `email=ann`, and nothing for any other kind of folder."""
    field, sign, _ = folder.partition("=")
    return field if sign else ""
