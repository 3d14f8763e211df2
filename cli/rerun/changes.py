"""Changed requests, written as in a submit file, as the attributes that they set."""

import itertools
import sys
from collections.abc import Mapping

from ...shared.classad import Attributes, ClassAd
from ...shared.config import Config
from ...shared.errors import KunturError
from ...shared.submit import Description, Options, SubmitError, build, keys

CHANGEABLE = (
    *("request_cpus", "request_memory", "request_disk", "request_gpus"),
    *("retry_request_memory", "retry_request_disk", "auto_memory_start", "auto_memory_max"),
    *("allowed_job_duration", "allowed_execute_duration", "deferral_window", "priority"),
    *("max_transfer_input_mb", "max_transfer_output_mb"),
)


def changed_attributes(requests: Mapping[str, str], config: Config) -> Attributes:
    """Submit's own rules translate them, by building a job with and without."""
    chosen = {_key(name): value for name, value in requests.items()}
    if not chosen:
        return {}
    try:
        plain = _built({}, config)
        changed = _built({key.name: value for key, value in chosen.items()}, config)
        changes = {name: text for name, text in changed.items() if text != plain.get(name)}
        for key, value in chosen.items():
            changes[key.attribute] = changed.get(key.attribute) or str(key.kind(value))
    except SubmitError as error:
        raise KunturError(f"Cannot change the request: {error.problem}") from None
    changes.pop("Requirements", None)
    ad = ClassAd(changes, ClassAd(changed))
    for key, value in chosen.items():
        if not isinstance(ad.evaluate(key.attribute), int | float | list):
            raise KunturError(f"Cannot change the request: {key.name} = {value} is not an amount.")
    return changes


def _key(name: str) -> keys.Key[object]:
    key = keys.BY_NAME.get(name.lower().replace("-", "_"))
    if key is None or key.name not in CHANGEABLE:
        raise KunturError(f"A rerun cannot change {name}, only {', '.join(CHANGEABLE)}.")
    return key


def _built(lines: Mapping[str, str], config: Config) -> Attributes:
    macros = [("executable", sys.executable), *lines.items()]
    description = Description(name="<rerun>")._replace(macros=macros, queue="1")
    options = Options(warn=lambda _: None, dry_run=True)
    return build(description, config, itertools.count(1).__next__, options)[0].ad
