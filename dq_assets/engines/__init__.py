"""All that differs between databases: a folder for each, and a registry that chooses."""
