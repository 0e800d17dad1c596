"""MariaDB servers with options of their own, and replication between them."""

import pymysql

from dq_assets_tests.support.servers import PASSWORD, MariaDB, eventually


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
        self.run("RESET MASTER", "SET GLOBAL gtid_slave_pos = '', slave_net_timeout = DEFAULT")

    def follow(self, upstream, channel="", options="MASTER_DELAY = 0"):
        self.run(
            f"CHANGE MASTER '{channel}' TO MASTER_HOST = '127.0.0.1', MASTER_USER = 'dq', "
            f"MASTER_PORT = {upstream.port}, MASTER_PASSWORD = '{PASSWORD}', {options}",
            f"START SLAVE '{channel}'",
        )
        eventually(lambda: all(c["Slave_IO_Running"] == "Yes" for c in self.channels()))

    def channels(self):
        return self.run("SHOW ALL SLAVES STATUS")

    def catch_up_with(self, upstream):
        [written] = upstream.run("SELECT @@gtid_binlog_pos AS position")
        eventually(lambda: self.run("SELECT @@gtid_slave_pos AS position") == [written])
        eventually(lambda: all(c["Seconds_Behind_Master"] == 0 for c in self.channels()))
