"""One file for each check: how it runs, when it is due, its alert and its metrics."""
