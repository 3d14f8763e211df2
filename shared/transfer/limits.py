"""The sizes that both ends of a transfer keep to."""

CHUNK_BYTES = 2**20
MAX_WINDOW_BYTES = 8 * CHUNK_BYTES

# Hashing or copying a file cannot be interrupted within this many bytes.
HASH_STEP_BYTES = 32 * CHUNK_BYTES

# Files up to this size travel whole, many to a message.
SMALL_FILE_BYTES = 2**16
BATCH_FILES = 32

# A job's end is a control message, which must stay small: this much output may ride in it.
REPORT_BYTES = 2**15

# For one job, in each direction. The list of outputs must fit in one message.
MAX_FILES = 100_000
MAX_NAME_BYTES = 8 * 2**20

# How often a file is sent anew because it changed on the way.
MAX_TRIES = 4

# What a request takes from the window however little it carries, which bounds their number.
MIN_COST_BYTES = 2**15


def peek_range(size: int, offset: int | None, limit: int) -> range:
    """Up to `limit` bytes from `offset`, or the last ones if there is none."""
    limit = max(limit, 0)
    begin = max(0, size - limit if offset is None else min(offset, size))
    return range(begin, min(size, begin + limit))
