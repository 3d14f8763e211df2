"""Running a cluster's failed and held jobs again."""
