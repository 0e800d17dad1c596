"""What is done with a delivery. Start at `classifier.py`, which decides that."""
