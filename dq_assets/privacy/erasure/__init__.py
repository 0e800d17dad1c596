"""`dq forget`: erases the past of some keys from all that we have written."""
