"""Names the nodes of a layer, and reads such a name back."""

from abc import ABC, abstractmethod
from contextlib import suppress

from .exceptions import CannotInvertFormat, LayerNameContainsSeparator

DEFAULT_SEPARATOR = ":"


class NodeNameFormatter(ABC):
    """Converts between a node's name in the DAG file, and its layer and index."""

    @abstractmethod
    def generate(self, layer_name: str, node_index: int) -> str:
        """The name of one node."""

    @abstractmethod
    def parse(self, node_name: str) -> tuple[str, int]:
        """The layer's name and the index from which `generate` made this name."""


class SimpleFormatter(NodeNameFormatter):
    """Makes names such as `count:3`."""

    def __init__(
        self, separator: str = DEFAULT_SEPARATOR, index_format: str = "{:d}", offset: int = 0
    ) -> None:
        self.separator = separator
        self.index_format = index_format
        self.offset = offset

    def generate(self, layer_name: str, node_index: int) -> str:
        if self.separator in layer_name:
            raise LayerNameContainsSeparator(
                f"The name of layer {layer_name} has the separator {self.separator!r} in it."
            )
        name = layer_name + self.separator + self.index_format.format(node_index + self.offset)
        # A name that is read back wrongly would make a rescue skip the wrong node.
        with suppress(ValueError):
            if self.parse(name) == (layer_name, node_index):
                return name
        raise CannotInvertFormat(f"The node name {name} cannot be read back. Check index_format.")

    def parse(self, node_name: str) -> tuple[str, int]:
        layer_name, index = node_name.split(self.separator)
        return layer_name, int(index) - self.offset
