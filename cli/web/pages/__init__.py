"""A module for each kind of page. Each function takes a `Visit`, and runs in a thread."""
