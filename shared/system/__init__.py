"""Calls to the operating system: accounts, cgroups, files, paths, processes, threads and ssh."""
