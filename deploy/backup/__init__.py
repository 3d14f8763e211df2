"""`kuntur backup` and `kuntur restore`: saves a submit host's state to a file, and restores it."""
