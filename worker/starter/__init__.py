"""The starter: the life of one attempt on a machine, from its sandbox to its result."""
