"""A personal pool: its folder, its private brokers and its master."""
