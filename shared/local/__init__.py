"""Links between processes of one host: msgpack over Unix sockets."""
