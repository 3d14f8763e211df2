"""DAGMan: reads a DAG file, and runs its nodes in order as a client of the schedd."""
