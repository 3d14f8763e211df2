"""Running a job once more, in a folder of its owner's on this host."""
