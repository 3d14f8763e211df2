"""Read-only requests between submit hosts. Users only ever talk to their own host's schedd."""
