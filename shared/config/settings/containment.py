"""Users and limits"""

from ..setting import Setting, boolean

SHARED_POOL = Setting(
    "SHARED_POOL",
    boolean,
    "false",
    "Whether all local users may submit, and jobs run under other accounts than the daemons'.",
)
