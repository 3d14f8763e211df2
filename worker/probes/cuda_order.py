"""Prints the GPUs' UUIDs in CUDA's order.

It is a program of its own because a process that has started CUDA keeps the devices open.
"""

import ctypes
import sys
import uuid


def main() -> None:
    cuda = ctypes.CDLL("libcuda.so.1")
    count, device, raw = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(16)
    if error := cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        sys.exit(f"CUDA error {error}")
    for index in range(count.value):
        error = cuda.cuDeviceGet(ctypes.byref(device), index) or cuda.cuDeviceGetUuid(raw, device)
        if error:
            sys.exit(f"CUDA error {error}")
        sys.stdout.write(f"GPU-{uuid.UUID(bytes=raw.raw)}\n")


if __name__ == "__main__":
    main()
