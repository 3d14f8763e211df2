"""What every daemon has: its start and stop (`runtime`), its log and its fault boundaries."""
