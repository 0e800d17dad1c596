"""What the Dagster UI would show, worked out by the code that its web server and daemon use."""

import asyncio

import dagster as dg
from dagster._core.definitions.freshness_evaluator import FRESHNESS_EVALUATORS_BY_POLICY_TYPE
from dagster._core.loader import LoadingContextForTest


class Screen:
    def __init__(self, sensors):
        self.sensors, self.instance = sensors, sensors.instance

    def node(self, name):
        return self.sensors.defs.resolve_asset_graph().get(dg.AssetKey(name))

    def freshness(self, name):
        """PASS, WARN, FAIL or UNKNOWN."""
        node = self.node(name)
        evaluator = FRESHNESS_EVALUATORS_BY_POLICY_TYPE[type(node.freshness_policy)]()
        context = LoadingContextForTest(self.instance)
        return asyncio.run(evaluator.evaluate_freshness(context, node)).name

    def partitions(self, name):
        """Those that are MATERIALIZED or FAILED."""
        node = self.node(name)
        labels = node.partitions_def.get_partition_keys()
        statuses = (
            self.instance.get_status_by_partition(node.key, labels, node.partitions_def) or {}
        )
        return {label: status.name for label, status in statuses.items() if status}

    def _execution(self, name, check):
        key = dg.AssetCheckKey(dg.AssetKey(name), check)
        return self.instance.get_latest_asset_check_evaluation_record(key)

    def evaluation(self, name, check):
        return self._execution(name, check).evaluation

    def check(self, name, check):
        """SUCCEEDED, WARN, ERROR, SKIPPED, EXECUTION_FAILED or NOT_EVALUATED."""
        record, context = self._execution(name, check), LoadingContextForTest(self.instance)
        if record is None:
            return "NOT_EVALUATED"
        # The database stamps a record by its own clock, which a test cannot move.
        record = record._replace(create_timestamp=record.event.timestamp)
        if not asyncio.run(record.targets_latest_materialization(context)):
            return "NOT_EVALUATED"
        status = asyncio.run(record.resolve_status(context)).name
        return record.evaluation.severity.name if status == "FAILED" else status
