"""Drafts a feed and its schema from a sample file."""
