"""The answers of `classifier.py`, each with what is needed to act on it.

A file with `nothing_new` is recorded like any other, but does not count as the day's delivery.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from dq_assets.model.deliveries import Delivery
from dq_assets.warehouse.letters.feed_letters import Letter


@dataclass(frozen=True)
class New:
    """The file lands as a delivery of its own."""

    nothing_new: bool = False


@dataclass(frozen=True)
class Repeat:
    """The content has come before, and is skipped."""

    is_recorded: bool = False  # because after the next delivery it would look like a new file


@dataclass(frozen=True)
class Extends:
    """The file begins with the bytes of the delivery `start`, so only its later lines land."""

    start: Delivery
    known_lines: int
    cut: Sequence[Delivery] = ()  # deliveries that read later lines half written, longest first


@dataclass(frozen=True)
class Corrected:
    """An earlier file, some or all of whose records a new file has again."""

    delivery: Delivery
    letters: Sequence[Letter]
    is_repeated: bool  # the new file has all of its rows
    is_sampled: bool  # it landed no row, and the new file has its sample


@dataclass(frozen=True)
class Corrects:
    """The file lands, and takes over from earlier ones."""

    nothing_new: bool
    superseded: Sequence[Delivery]  # replaced whole: lost or unreadable files, rejected manifests
    original: Delivery | None  # whose place in the order of arrival the records take
    files: Sequence[Corrected] = ()  # corrected record by record
    counterparts: Mapping[str, int] = field(default_factory=dict)  # new lines, by their letters


@dataclass(frozen=True)
class Outdated:
    """The file is a snapshot that arrived before the one that the table holds."""

    later: Delivery
