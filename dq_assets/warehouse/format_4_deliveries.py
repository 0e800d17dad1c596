"""Converts the deliveries to format 4. Once released, this file never changes."""

import json
from datetime import datetime

from dq_assets.engines.session import Session

_LAST_UNTIMED = """
    SELECT name, CAST(max(received_at) AS TEXT) FROM _dq.deliveries
    WHERE status = 'landed' AND file <> 'stdin' AND detail NOT LIKE '%"mtime":%' GROUP BY name
"""
_PREPEND = """
    UPDATE _dq.deliveries
    SET detail = $3 || CASE WHEN detail = '{}' THEN '}' ELSE ', ' || substr(detail, 2) END
    WHERE name = $1 AND received_at <= $2 AND file <> 'stdin'
"""


def convert(session: Session) -> None:
    """Gives the files of version 0.4.0 `copies_until`, the time of the last one that it landed.

    That version recorded neither a file's modification time nor the copies that it skipped. Without
    this bound, such a copy would look like a keyed feed's return to earlier values.
    """
    for name, text in session.rows(_LAST_UNTIMED):
        last = datetime.fromisoformat(text)
        until = json.dumps({"copies_until": round(last.timestamp() * 1e6) * 1000})
        session.run(_PREPEND, name, last, until.removesuffix("}"))
