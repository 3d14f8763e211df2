"""The errors of building and writing a DAG. HTCondor's interface fixes their names."""


class DAGsException(Exception):
    """The base of this package's errors."""


class DuplicateNodeName(DAGsException):
    """Two layers of one DAG have the same name."""


class UnrecognizedWalkOrder(DAGsException):
    """An order was given that is not a `WalkOrder`."""


class LayerNameContainsSeparator(DAGsException):
    """A layer's name could not be told from a node's index."""


class CannotInvertFormat(DAGsException):
    """A node's name does not lead back to its layer and index."""


class OneToOneEdgeNeedsSameNumberOfVars(DAGsException):
    """`OneToOne` joins layers of different sizes."""


class IncompatibleGrouper(DAGsException):
    """A `Grouper` cannot cut both layers into the same number of whole chunks."""


class NoRescueFileFound(DAGsException):
    """The DAG has no rescue file."""
