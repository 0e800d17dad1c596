"""The design's concepts as plain values. Nothing here does I/O or reads the clock."""
