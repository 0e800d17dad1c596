"""What is written for others to read: the published copy, the lake, and exported schemas."""
