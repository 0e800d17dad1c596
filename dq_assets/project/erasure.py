"""The part of the API that removes data for good."""

from collections.abc import Collection

from dq_assets.checks import scheduled_checks
from dq_assets.maintenance import former_columns, leftovers
from dq_assets.model.erasure import Erasure
from dq_assets.model.ledger import LeftoverColumn
from dq_assets.outputs import abandoned
from dq_assets.outputs.publish import publish
from dq_assets.privacy.erasure.request import parse_request
from dq_assets.project.syncing import SyncApi


class ErasureApi(SyncApi):
    """A base class of `Project`."""

    def forget(
        self,
        name: str,
        *keys: object,
        field: str | None = None,
        linked: bool = False,
        dry_run: bool = False,
    ) -> Erasure:
        """Erase what dq has stored about some keys, from everything that this project has written.

        For a table, first delete or blank the rows in the source, because dq keeps the table equal
        to the source. An erasure cannot be undone.

        Args:
            name: A table, element, feed or manifest set.
            keys: Up to 10,000 keys. Give a key of several columns as a tuple.
            field: The field of a feed, or the column of a table without a key, in which to look
                for the keys. The default is the feed's `key`.
            linked: Also erase the past of the rows that link to the keys, or ever did, such as a
                customer's orders. dq goes on to the rows that link to those rows. Rows that the
                source still has keep their current values.
            dry_run: Count what would be erased, as of the last sync, and change nothing.

        Returns:
            An `Erasure`, which has counts by table and never a key: `erased`, `kept` and the places
            that are `unreached`. The erasure is complete only if its `exit_code` is 0. Otherwise
            its `reasons` say what to do.

        Example:
            After customer 1042 was deleted in the source:

            >>> done = project.forget("customers", 1042, linked=True)
            >>> done.exit_code, dict(done.erased)
            (0, {'customers__history': 1})
        """
        from dq_assets.privacy.erasure.forget import Forgetting

        request = parse_request(self, name, keys, field)
        return Forgetting(self, request, linked, dry_run).run(self.iter_sync)

    def readmit(self, name: str, *keys: object, field: str | None = None) -> int:
        """Let a feed or manifest set load records with forgotten keys again.

        After `forget`, a feed leaves those keys out of every file. This method ends that.

        Args:
            name: The feed or manifest set.
            keys: The keys, as they were given to `forget`.
            field: The field that was given to `forget`, if any.

        Returns:
            How many of the keys had been kept out.

        Example:
            >>> done = project.forget("orders", 1)
            >>> project.readmit("orders", 1)
            1
        """
        from dq_assets.privacy.erasure.forget import readmit

        return readmit(self, parse_request(self, name, keys, field))

    def leftovers(self, wait: float | None = None) -> list[str]:
        """List the warehouse's tables that `dq.yaml` no longer declares. `drop` removes them.

        Args:
            wait: How many seconds to wait if the warehouse is locked. The default is the project's
                `lock_timeout`.

        Example:
            After you have removed the column `ip` from `dq.yaml`:

            >>> project.leftovers()
            ['customers__ip']
        """
        return leftovers.leftovers(self, wait)

    def leftover_columns(self, wait: float | None = None) -> dict[str, list[LeftoverColumn]]:
        """List the columns that wide views keep after a followed source dropped or renamed them.

        Args:
            wait: How many seconds to wait if the warehouse is locked. The default is the project's
                `lock_timeout`.

        Returns:
            The columns, by the name that `drop` takes, such as `orders__status`.

        Example:
            >>> project.leftover_columns()
            {}
        """
        return former_columns.former_columns(self, wait)

    def kept_for_views(self, columns: Collection[LeftoverColumn]) -> list[LeftoverColumn]:
        """List the dropped `columns` that stay, as NULL, because users' views read them."""
        return former_columns.still_shown(self, columns)

    def drop(self, name: str, *names: str) -> list[str]:
        """Drop tables and columns that dq no longer loads, with the results of their checks.

        Args:
            name: A name that `leftovers` or `leftover_columns` lists, or a glob. A name like
                `OUTPUT/TABLE` tells dq that you have dropped that table in an output yourself.
            names: More names of the same kinds.

        Returns:
            The names that were dropped.

        Raises:
            DqError: A name is still declared or followed, or matches no leftover.

        Example:
            After you have removed the column `ip` from `dq.yaml`:

            >>> project.drop("customers__ip")
            ['customers__ip']
        """
        far = [each for each in (name, *names) if "/" in each]
        own = tuple(each for each in (name, *names) if each not in far)
        dropped = abandoned.dismiss(self, far) if far else []
        dropped += leftovers.drop(self, own) if own else []
        for check in scheduled_checks(self.config):
            check.namespace(self.journal).remove(*{*dropped} - {*self.named()})
        self.warehouse.release()
        publish(self)
        return dropped
