"""Dead letters, of elements and of feeds."""
