"""Helpers for tests of replicas, and MariaDB servers that replicate each other."""

import threading
from contextlib import contextmanager

import pymysql
import pytest

from dq_assets.engines import evidence
from dq_assets_tests.support.servers import PASSWORD, MariaDB, eventually


@contextmanager
def short_wait(seconds):
    """Has a run give up this soon on a replica that shows no evidence."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(evidence, "LONGEST_WAIT", seconds)
        yield


@contextmanager
def kept_busy(database, statement, pause=0.01):
    """Runs a statement again and again, in another thread."""
    is_done = threading.Event()

    def write():
        with database.connect() as connection:
            while not is_done.wait(pause):
                connection.cursor().execute(statement)

    (writer := threading.Thread(target=write)).start()
    try:
        yield
    finally:
        is_done.set()
        writer.join()


class TunedMariaDB(MariaDB):
    def __init__(self, *options):
        super().__init__(buffers="16M")
        self.options += options

    def run(self, *statements):
        """The rows of the last statement, by column name."""
        with self.connect() as connection, connection.cursor(pymysql.cursors.DictCursor) as cursor:
            for statement in statements:
                cursor.execute(statement)
            return cursor.fetchall()


class ReplicatingMariaDB(TunedMariaDB):
    """A server that can be a primary, a replica or both."""

    def __init__(self):
        super().__init__("--log-bin=binlog", "--log-slave-updates")

    def reset(self):
        self.run("STOP ALL SLAVES")
        for channel in self.channels():
            self.run(f"RESET SLAVE '{channel['Connection_name']}' ALL")
        self.run("RESET MASTER", "SET GLOBAL gtid_slave_pos = ''")

    def follow(self, upstream, channel="", heartbeat=0.2, delay=0):
        """`upstream` is a server, or a relay to one."""
        self.run(
            f"CHANGE MASTER '{channel}' TO MASTER_HOST = '127.0.0.1', MASTER_USER = 'dq', "
            f"MASTER_PORT = {upstream.port}, MASTER_PASSWORD = '{PASSWORD}', "
            f"MASTER_HEARTBEAT_PERIOD = {heartbeat}, MASTER_DELAY = {delay}",
            f"START SLAVE '{channel}'",
        )
        eventually(lambda: all(c["Slave_IO_Running"] == "Yes" for c in self.channels()))

    def channels(self):
        return self.run("SHOW ALL SLAVES STATUS")

    def catch_up_with(self, upstream):
        [written] = upstream.run("SELECT @@gtid_binlog_pos AS position")
        eventually(lambda: self.run("SELECT @@gtid_slave_pos AS position") == [written])
        eventually(lambda: all(c["Seconds_Behind_Master"] == 0 for c in self.channels()))
