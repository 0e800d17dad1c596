"""The class `Project`, which is the Python API. Each of its base classes does one job."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from dq_assets.errors import UsageError
from dq_assets.project.checking import CheckApi
from dq_assets.project.feeds import FeedApi
from dq_assets.project.histories import HistoryApi
from dq_assets.project.reports import ReportApi

if TYPE_CHECKING:
    import pandas as pd
    import pandera.pandas as pandera
    import pyarrow as pa

# What needs pandas or Arrow is imported where it is used, so that `dq status` starts quickly.


class Project(CheckApi, FeedApi, HistoryApi, ReportApi):
    """A `dq.yaml` with its sources and its warehouse. Most `dq` commands have a method here.

    Methods that take `names` accept globs such as `items*`. With no names, they work on
    everything. If one table fails, the method returns a `Failed` for it and goes on with the
    others. An error that stops the whole call is raised as a `DqError`.

    The methods' examples use this project. It has the tables `items` and `customers`, and the feed
    `orders`. A method without an example is there for the command line or for Dagster.

    Args:
        path: `dq.yaml` or its folder. The default is `DQ_PROJECT`, or else the working folder.
        now: Run as if it were this past time. It is a `datetime`, or text such as
            `2026-04-28T00:15` or `3d ago`. A time without a zone is in the project's zone.

    Raises:
        DqError: `dq.yaml` is missing or has a mistake, or `now` is not a past time.

    Example:
        >>> from dq_assets import Project
        >>> project = Project("shop")
        >>> outcomes = project.sync()
        >>> project.sql("SELECT name FROM items__wide ORDER BY item_id")["name"].tolist()
        ['Kettle', 'Mug', 'Teapot', 'Tray']
    """

    def sql(self, query: str) -> "pd.DataFrame":
        """Run one SELECT on the warehouse, and return all its rows.

        Args:
            query: A SELECT in the warehouse's SQL dialect.

        Returns:
            A pandas frame whose columns have Arrow types.

        Raises:
            DqError: The query is wrong or is not a SELECT, or nothing has been loaded yet.

        Example:
            >>> project.sql("SELECT name, price FROM items__wide WHERE price > 20")
                 name  price
            0  Kettle   24.5
        """
        import pandas as pd

        with self.select(query) as reader:
            return pd.DataFrame(reader.read_all().to_pandas(types_mapper=pd.ArrowDtype))

    @contextmanager
    def select(self, query: str) -> "Iterator[pa.RecordBatchReader]":
        """Like `sql`, but stream the rows. Use it for a result that may not fit in memory.

        Args:
            query: A SELECT in the warehouse's SQL dialect.

        Returns:
            A context manager that gives an Arrow `RecordBatchReader`.

        Example:
            >>> with project.select("SELECT * FROM items__wide") as reader:
            ...     sum(batch.num_rows for batch in reader)
            3
        """
        with self.warehouse.read() as session:
            if session is None:
                raise UsageError("the warehouse holds nothing yet.", "Run `dq sync` first.")
        with self.warehouse.user_session() as session, session.select(query) as reader:
            yield reader

    def move(self, old_file: str | Path) -> dict[str, int]:
        """Copy a DuckDB warehouse into the empty warehouse that `dq.yaml` now names.

        All of dq's tables are copied in one transaction. Tables that you made yourself are not.

        Args:
            old_file: The old DuckDB file. It keeps its tables.

        Returns:
            The number of rows that were copied, by table.

        Raises:
            DqError: The new warehouse is not empty, or `old_file` is not a warehouse.

        Example:
            After you have changed `warehouse` in `dq.yaml`:

            >>> project.move("shop/warehouse.duckdb")["items"]
            3
        """
        from dq_assets.maintenance.move import move

        return move(self, Path(old_file))

    def relabel(self, old: str) -> None:
        """Take over a warehouse that is a copy of another environment's warehouse.

        dq refuses a warehouse that is labelled with another `environment` than the project's. This
        method changes the label to the project's environment.

        Args:
            old: The environment that the warehouse is labelled with now.

        Raises:
            DqError: There is no warehouse, or it has another label than `old`.

        Example:
            In a project with `environment: staging`, on a restored backup of production:

            >>> project.relabel("production")
        """
        self.warehouse.relabel(old)

    def make_state_folder(self) -> None:
        """Create `.dq`, hidden from Git."""
        self.journal.store.make_folder()

    def pandera_schema(self, name: str) -> "pandera.DataFrameSchema":
        """Build the Pandera schema that dq's rules and column types give a table.

        Args:
            name: An element, or a wide view such as `items__wide`.

        Returns:
            A schema that rejects the rows of which a sync makes dead letters. There are two
            differences: a sync counts identical rows as one, and stores no row for a NULL value or
            a NULL end of a link.

        Example:
            >>> schema = project.pandera_schema("items__price")
            >>> len(schema.validate(project.sql("SELECT * FROM items__price")))
            3
        """
        from dq_assets.extract import columns_of
        from dq_assets.outputs.schema_export import describe
        from dq_assets.validation.elements import pandera_schema, wide_pandera_schema

        if view := self.config.view_named(name):
            columns = [(d.column, d.element) for d in describe(self, view)]
            return wide_pandera_schema(view, columns)
        element = self.elements(name)[0]
        return pandera_schema(element, columns_of(element)[: element.width])
