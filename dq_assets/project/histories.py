"""The part of the API that erases columns from histories, and says how their keys changed."""

from collections.abc import Sequence

from dq_assets.checks import scheduled_checks
from dq_assets.errors import UsageError
from dq_assets.maintenance.past_columns import past_columns
from dq_assets.model.histories import DroppedHistory, EarlierKey, PastColumn
from dq_assets.project.erasure import ErasureApi


class HistoryApi(ErasureApi):
    """A base class of `Project`."""

    def past_columns(self) -> dict[str, PastColumn]:
        """List the columns that only histories have, by the names that `drop_history` takes."""
        return past_columns(self)

    def drop_history(self, name: str, *names: str) -> DroppedHistory:
        """Drop leftovers, and erase their past from histories and from every copy that we write.

        Args:
            name: A column's element that `dq.yaml` no longer declares, even if `drop` has
                removed it. It may be a glob, and more may follow.

        Returns:
            What was erased. If anything is `unreached`, mend that and call it again.

        Example:
            print(project.drop_history("users__ip"))
        """
        from dq_assets.privacy.erasure import columns

        done = columns.drop_with_history(self, (name, *names), self.iter_sync)
        for check in scheduled_checks(self.config):
            check.namespace(self.journal).remove(*done.tables)
        return done

    def earlier_keys(self, name: str) -> list[EarlierKey]:
        """List the earlier keys that histories have of a table or anchor. The first is number 1."""
        from dq_assets.privacy.erasure import rekey

        return rekey.earlier_keys(self, name)

    def rekey(
        self,
        name: str,
        number: int,
        *,
        same: bool = False,
        key: object = None,
        was: Sequence[object] = (),
        erase: bool = False,
    ) -> str:
        """Tell `forget` whose the versions of an earlier key are. Give `same`, `key` or `erase`.

        Args:
            name: The table or anchor.
            number: The earlier key's place in `earlier_keys`, from 1.
            same: Each row kept the value of its key, as when a column or table is renamed.
            key: One row's key today. A key of several columns is a tuple.
            was: A list of that row's keys then. It is empty if the row had none.
            erase: Erase everybody's versions up to the change.

        Returns:
            A sentence that says what was done.

        Example:
            project.rekey("customers", 1, key=7, was=[1042])
        """
        from dq_assets.privacy.erasure import rekey

        if same + erase + (key is not None) != 1 or (was and key is None) or isinstance(was, str):
            raise UsageError(
                "rekey takes one answer.", "Give --same, or --erase, or --key with any --was."
            )
        if key is not None:
            return rekey.name_old_keys(self, name, number, key, was)
        return (rekey.keep_values if same else rekey.erase_until)(self, name, number)
