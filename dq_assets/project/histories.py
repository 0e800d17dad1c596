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
        """List the columns that are no longer loaded, and whose values a history still has.

        Returns:
            The columns, by the name that `drop_history` takes.

        Example:
            After you have removed the column `ip` from `dq.yaml`:

            >>> print(project.past_columns()["customers__ip"])
            customers__history.ip
        """
        return past_columns(self)

    def drop_history(self, name: str, *names: str) -> DroppedHistory:
        """Drop a leftover column, and erase its values from the history and all copies dq writes.

        Args:
            name: The element of a column that `dq.yaml` no longer declares, or a glob. It also
                works after `drop` has removed the column.
            names: More names of the same kind.

        Returns:
            The `tables` and `columns` that were erased. `unreached` lists the places that may still
            have the values. Fix what it names, and call this method again.

        Example:
            After you have removed the column `ip` from `dq.yaml`:

            >>> done = project.drop_history("customers__ip")
            >>> [str(column) for column in done.columns], list(done.unreached)
            (['customers__history.ip'], [])
        """
        from dq_assets.privacy.erasure import columns

        done = columns.drop_with_history(self, (name, *names), self.iter_sync)
        for check in scheduled_checks(self.config):
            check.namespace(self.journal).remove(*done.tables)
        return done

    def earlier_keys(self, name: str) -> list[EarlierKey]:
        """List the keys that a table had before its current key, as its histories record them.

        Args:
            name: The table or anchor.

        Returns:
            The earlier keys. `rekey` refers to the first as number 1.

        Example:
            After the table's key has changed once:

            >>> [earlier.history for earlier in project.earlier_keys("customers")]
            ['customers__history']
        """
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
        """Tell `forget` how a table's old keys match its current keys.

        `forget` asks for this if a table's key has changed, and dq cannot tell which row an old
        version in the history belongs to. Give exactly one of `same`, `key` and `erase`.

        Args:
            name: The table or anchor.
            number: The earlier key's place in `earlier_keys`, counted from 1.
            same: The value of each row's key stayed the same, as after a rename.
            key: The current key of one row. Give a key of several columns as a tuple.
            was: A list of that row's old keys. Leave it empty if the row had none.
            erase: Erase the versions of all rows from before the key changed.

        Returns:
            A sentence that says what was done.

        Example:
            The customer who now has the key 7 had the key 1041:

            >>> sentence = project.rekey("customers", 1, key=7, was=[1041])
        """
        from dq_assets.privacy.erasure import rekey

        if same + erase + (key is not None) != 1 or (was and key is None) or isinstance(was, str):
            raise UsageError(
                "rekey takes one answer.",
                "Give exactly one of --same, --erase and --key. --was goes with --key.",
            )
        if key is not None:
            return rekey.name_old_keys(self, name, number, key, was)
        return (rekey.keep_values if same else rekey.erase_until)(self, name, number)
