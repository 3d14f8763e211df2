"""The pool's collector, which is not a daemon but the ads in Redis: how to write and read them."""
