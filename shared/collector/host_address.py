"""A host's address in the shape that readers of HTCondor's logs and ads take apart."""


def host_address(host: str) -> str:
    """The port is 0 because no daemon listens on one."""
    return f"<{host}:0?alias={host}>"


def host_of(address: str) -> str:
    """Anything but an address is taken for a name already."""
    if not address.startswith("<"):
        return address
    return address[1:].removesuffix(">").partition(":")[0]
