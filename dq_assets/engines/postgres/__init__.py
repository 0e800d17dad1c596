"""PostgreSQL, as a source and as the warehouse. This module imports no driver."""

import re

from dq_assets.model.elements import Address


def locate(address: Address) -> str:
    """Returns "host:port/database", and any search path. As in libpq, options take precedence."""
    options = address.options
    host = options.get("service") or options.get("hostaddr") or options.get("host") or address.host
    port = options.get("port") or address.port or 5432
    location = f"{(host or 'localhost').lower()}:{port}/{options.get('dbname', address.database)}"
    search_path = re.search(r"search[-_]path=\S+", options.get("options", ""))
    return f"{location}?{search_path[0]}" if search_path else location
