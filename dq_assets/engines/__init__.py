"""One module per database: its driver, its types and its errors."""
