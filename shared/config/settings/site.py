"""The hosts of a shared pool"""

from ..setting import Setting, at_least, integer, optional

NUM_SLOT_USERS = Setting(
    "NUM_SLOT_USERS",
    optional(at_least(0, integer)),
    "",
    "How many accounts `kuntur-slot1`, `kuntur-slot2` and so on a worker's master makes when it "
    "starts. If empty, one for each of `NUM_CPUS`.",
)
