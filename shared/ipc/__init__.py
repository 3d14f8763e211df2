"""The plumbing of links between processes: msgpack and Unix sockets."""
