"""Builds a DAG from layers of like nodes. It is the same package as `htcondor2.dags`."""

import sys

from htcondor2.dags import *  # noqa: F403
from htcondor2.dags import exceptions

sys.modules[f"{__name__}.exceptions"] = exceptions  # for `from htcondor.dags.exceptions import`
