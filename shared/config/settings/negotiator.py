"""Matchmaking"""

from ..setting import Setting, at_least, expression, optional, real

NEGOTIATOR_INTERVAL = Setting(
    "NEGOTIATOR_INTERVAL",
    at_least(0.1, real),
    "5",
    "Seconds between full rounds, which notice expressions that changed with time alone, "
    "and consider preemption. New jobs and freed slots are matched at once.",
)
NEGOTIATOR_PRE_JOB_RANK = Setting(
    "NEGOTIATOR_PRE_JOB_RANK",
    optional(expression),
    "",
    "Orders the slots that suit a job, before the job's own rank. Higher is better.",
)
NEGOTIATOR_POST_JOB_RANK = Setting(
    "NEGOTIATOR_POST_JOB_RANK",
    optional(expression),
    "MY.Cpus - 1000000 * ((MY.TotalGPUs ?: MY.GPUs ?: 0) > 0)",
    "Orders the slots that both ranks leave equal. The default spreads jobs over machines, "
    "and takes those with GPUs last.",
)
