"""The tables of feeds and manifest sets, and the record of their deliveries."""
