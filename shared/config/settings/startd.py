"""Machines and their slots"""

from ..setting import Setting, at_least, boolean, integer, optional, real, text, words

NUM_CPUS = Setting(
    "NUM_CPUS", at_least(1, integer), "$(DETECTED_CPUS)", "The cores that this machine offers."
)
MEMORY = Setting(
    "MEMORY", at_least(1, integer), "$(DETECTED_MEMORY)", "The memory that it offers, in MiB."
)
DISK = Setting(
    "DISK",
    optional(at_least(1, integer)),
    "",
    "The disk that it offers, in KiB. If empty, what is free in `EXECUTE`.",
)
RESERVED_MEMORY = Setting(
    "RESERVED_MEMORY", at_least(0, integer), "0", "MiB of `MEMORY` that are kept from jobs."
)
RESERVED_DISK = Setting(
    "RESERVED_DISK", at_least(0, integer), "0", "MiB of `DISK` that are kept from jobs."
)

NUM_SLOTS = Setting(
    "NUM_SLOTS",
    optional(at_least(1, integer)),
    "",
    "Divides a machine that has no slot types into this many equal static slots.",
)
SLOT_TYPE = Setting(
    "SLOT_TYPE_<N>", text, "", "What a slot of this type has, such as `cpus=2, memory=25%`."
)
NUM_SLOTS_TYPE = Setting(
    "NUM_SLOTS_TYPE_<N>", at_least(0, integer), "0", "How many slots of this type there are."
)
SLOT_TYPE_PARTITIONABLE = Setting(
    "SLOT_TYPE_<N>_PARTITIONABLE",
    boolean,
    "false",
    "Whether a slot of this type is shared out among jobs, or taken whole by one.",
)

BACKLOG_PER_SLOT = Setting(
    "BACKLOG_PER_SLOT",
    at_least(0, integer),
    "32",
    "The most short jobs that wait on the machine for each slot. With 0 it keeps no backlog.",
)
BACKLOG_MAX_WAIT = Setting(
    "BACKLOG_MAX_WAIT",
    at_least(0.0, real),
    "1",
    "Seconds after which a backlogged job is sent back. Jobs of under a quarter of this are short.",
)

STARTD_ATTRS = Setting("STARTD_ATTRS", words, "", "Settings that are copied into the slots' ads.")
STARTD_EXPRS = Setting("STARTD_EXPRS", words, "", "The old name of `STARTD_ATTRS`.")
SLOT_STARTD_ATTRS = Setting("SLOT<N>_STARTD_ATTRS", words, "", "More `STARTD_ATTRS` for one slot.")
SLOT_TYPE_STARTD_ATTRS = Setting(
    "SLOT_TYPE_<N>_STARTD_ATTRS", words, "", "More `STARTD_ATTRS` for the slots of one type."
)
