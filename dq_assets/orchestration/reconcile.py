"""Compares what Dagster shows with what it should show, and reports the difference."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime

import dagster as dg

from dq_assets.errors import DqError
from dq_assets.orchestration import event_log
from dq_assets.orchestration.event_log import ShownAsset, ShownCheck
from dq_assets.orchestration.expected import ExpectedAsset
from dq_assets.orchestration.verdicts import Verdict
from dq_assets.project.site import fingerprint

EVENTS_PER_TICK = 1000


class Reconciler:
    """One tick's work. What a live run has in hand, by name or by check, is left to that run."""

    def __init__(
        self,
        instance: dg.DagsterInstance,
        busy: Collection[str],
        live_run_ids: Collection[str],
        now: datetime,
    ) -> None:
        self.reported = 0
        self._instance = instance
        self._busy = set(busy)
        self._live_run_ids = live_run_ids
        self._now = now
        self._is_complete = True

    def reconcile(self, assets: Sequence[ExpectedAsset], agreed: str | None) -> str:
        """Gives a digest of both sides if they agree, to be passed as `agreed` at the next tick.

        Reading partitions costs queries for each asset, so it is skipped while neither side moves.
        """
        shown = self._read(assets)
        idle = [asset for asset in assets if self._busy.isdisjoint(asset.names)]
        digest = fingerprint([(one.key, one.version, shown[one.key].revision) for one in idle])
        for asset in idle:
            self._materialize(asset, shown[asset.key], read_partitions=digest != agreed)
        is_agreed = self._is_complete and not self.reported
        if self.reported:  # a materialization can hide the results of checks
            shown = self._read(assets)
        for asset in assets:
            for verdict in asset.verdicts:
                self._evaluate(asset.key, verdict, shown[asset.key].checks.get(verdict.check))
        return digest if is_agreed else ""

    def _read(self, assets: Sequence[ExpectedAsset]) -> dict[dg.AssetKey, ShownAsset]:
        checks = [dg.AssetCheckKey(one.key, v.check) for one in assets for v in one.verdicts]
        return event_log.read(self._instance, checks)

    def _materialize(self, asset: ExpectedAsset, shown: ShownAsset, read_partitions: bool) -> None:
        if self.reported >= EVENTS_PER_TICK:
            return
        try:
            wrong = asset.wrong_partitions(self._instance) if read_partitions else []
            events = asset.materializations(wrong[-EVENTS_PER_TICK:], shown, self._now)
        except DqError:  # a locked warehouse can wait for the next tick
            self._is_complete = False
            return
        for partition, metadata in events:
            event = dg.AssetMaterialization(asset.key, partition=partition, metadata=metadata)
            event_log.report(self._instance, event, event_log.timestamp(asset.date, shown.wiped_at))
            self.reported += 1
        if events and shown.dated is None and event_log.is_hidden(self._instance, asset.key):
            self._materialize(asset, replace(shown, wiped_at=time.time()), read_partitions=True)

    def _evaluate(self, key: dg.AssetKey, verdict: Verdict, shown: ShownCheck | None) -> None:
        if shown is None or shown.is_hidden:
            is_due = verdict.is_news
        elif shown.evaluation is None:
            is_due = shown.run_id not in self._live_run_ids
        else:
            is_due = not verdict.is_shown_by(shown.evaluation)
        if is_due and self.reported < EVENTS_PER_TICK:
            with suppress(DqError):  # its samples are in a warehouse that is locked
                self._instance.report_runless_asset_event(verdict.evaluation(key, wait=0))
                self.reported += 1
