"""Calls to the operating system: accounts, cgroups, files, processes and threads."""
