"""A planted value, and a search for it in the bytes of a project's files."""

SECRET = "zq7xk9w"  # in each planted value


def traces(lab):
    """The files that we wrote, and that have a planted value among their bytes."""
    files = (path for path in lab.folder.rglob("*") if path.is_file())
    ours = (p for p in files if "inbox" not in p.parts and str(p) not in lab.db.url)
    return sorted(path.name for path in ours if SECRET.encode() in path.read_bytes())
