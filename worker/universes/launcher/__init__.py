"""The main process of each node of an MPI or PVM job. It needs only the standard library."""
