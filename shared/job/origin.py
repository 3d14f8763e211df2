"""The attributes that say how a cluster was submitted, for `kuntur rerun` and `kuntur watch`."""

DIRECTORY = "SubmitDirectory"  # where the command was run
# A list of {path, digest} for the submit file, then the includes and item files that it read.
SOURCES = "SubmitSources"
INDEX = "SubmitClusterIndex"  # among the clusters of one submission; absent for the first
# What the command line added, as JSON. It is private, as it may set the environment.
OPTIONS = "SubmitOptions"
