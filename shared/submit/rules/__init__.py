"""The rules that turn keys into attributes.

A rule is a function of a `JobDraft`. It may read the attributes of the rules before it, sets its
own and no other's, and depends on nothing else that changes between jobs. Small rules keep a sweep
fast, because a rule is skipped while its inputs stay the same.
"""

from ..draft import Rule
from ..macro_table import SubmitTable
from . import (
    credentials,
    custom,
    files,
    policy,
    program,
    python_environment,
    requirements,
    resources,
    reuse,
    spooling,
    universes,
    urls,
)
from .unavailable import check_features


def rules_for(table: SubmitTable) -> list[Rule]:
    return [
        custom.site_attributes,
        *(custom.forced(macro, name) for macro, name in table.attributes.items()),
        *(custom.direct(key) for key in table.direct_keys),
        *(resources.custom(macro, name) for macro, name in table.resources.items()),
        *_STANDARD,
    ]


_STANDARD: list[Rule] = [
    custom.counters,
    universes.universe,
    files.initial_folder,
    universes.container,
    universes.hosts,
    universes.java,
    credentials.proxy,
    credentials.token,
    credentials.oauth_services,
    python_environment.environment,
    program.executable,
    program.arguments,
    program.environment,
    files.umask,
    files.transfer_mode,
    files.output_directory,
    files.standard_input,
    files.standard_output,
    files.standard_error,
    files.logs,
    files.inputs,
    urls.destinations,
    files.outputs,
    urls.plugins,
    urls.schemes,
    urls.s3,
    files.sizes_and_stamps,
    spooling.copy_to_spool,
    reuse.reuse_results,
    resources.requests,
    resources.retry_requests,
    resources.gpus,
    resources.rank,
    policy.status,
    policy.retries,
    policy.canaries,
    policy.signals_and_lease,
    policy.deferral,
    policy.accounting_group,
    policy.concurrency_limits,
    requirements.requirements,
    reuse.check_reuse,
    check_features,
]
# A `BuildCache` cannot skip these. A site's attribute may draw a random number for each cluster,
# and `check_reuse` does not say which attributes it reads.
ALWAYS_RUN = (custom.site_attributes, reuse.check_reuse)
