"""Takes in feeds and manifests, keeps what is invalid as dead letters, and replays those."""
