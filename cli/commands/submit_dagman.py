"""condor_submit_dagman, another name for condor_submit_dag"""

from .submit_dag import command

__all__ = ["command"]
