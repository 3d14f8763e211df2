"""A module for each kind of page. Each function takes a `PageRequest`, and runs in a thread."""
