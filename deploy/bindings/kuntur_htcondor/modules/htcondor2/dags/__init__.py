"""Builds a DAG from layers of like nodes, and writes it as a DAG file.

dag = DAG()
split = dag.layer(name="split", submit_description=splitting)
split.child_layer(name="count", submit_description=counting, vars=[{"part": 1}, {"part": 2}])
Schedd().submit(Submit.from_dag(write_dag(dag, "run")))
"""

from . import exceptions
from .dag import DAG, BaseNode, FinalNode, NodeLayer, Nodes, SubDAG, WalkOrder
from .edges import BaseEdge, Grouper, JoinFactory, JoinNode, ManyToMany, OneToOne, Slicer
from .formatter import DEFAULT_SEPARATOR, NodeNameFormatter, SimpleFormatter
from .options import DAGAbortCondition, DotConfig, NodeStatusFile, Script
from .rescue_files import find_rescue_file, rescue
from .writer import CONFIG_FILE_NAME, DEFAULT_DAG_FILE_NAME, write_dag

__all__ = [
    "CONFIG_FILE_NAME",
    "DAG",
    "DEFAULT_DAG_FILE_NAME",
    "DEFAULT_SEPARATOR",
    "BaseEdge",
    "BaseNode",
    "DAGAbortCondition",
    "DotConfig",
    "FinalNode",
    "Grouper",
    "JoinFactory",
    "JoinNode",
    "ManyToMany",
    "NodeLayer",
    "NodeNameFormatter",
    "NodeStatusFile",
    "Nodes",
    "OneToOne",
    "Script",
    "SimpleFormatter",
    "Slicer",
    "SubDAG",
    "WalkOrder",
    "exceptions",
    "find_rescue_file",
    "rescue",
    "write_dag",
]
