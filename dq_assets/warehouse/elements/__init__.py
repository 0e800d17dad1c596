"""The tables of elements: their digests, and what a sync changes in them."""
