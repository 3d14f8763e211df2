"""`kuntur replay`: runs a job once more on this host, in a folder of its owner's."""
