"""The plumbing of links between processes: msgpack, Unix sockets, and channels over pipes."""
