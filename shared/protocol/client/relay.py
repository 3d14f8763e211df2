"""What passes between a laptop and `kuntur relay`, which its ssh starts on the submit host.

The relay prints MARKER, the length of its greeting in four bytes, and that greeting: the msgpack
list [RELAY_VERSION, release, settings]. Those stay so in every release, except for `settings`.
Then come the frames of `ipc.channels`. A channel is opened with [service, timeout].
"""

MARKER = b"\0kuntur-relay\n"
# Raise it if the settings or the channels change. Requests have versions of their own.
RELAY_VERSION = 1
