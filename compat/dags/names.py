"""What each node of a layer is called in the DAG file."""

from abc import ABC, abstractmethod

from roost.compat.dags.exceptions import CannotInvertFormat, LayerNameContainsSeparator

DEFAULT_SEPARATOR = ":"


class NodeNameFormatter(ABC):
    @abstractmethod
    def generate(self, layer_name: str, node_index: int) -> str: ...

    @abstractmethod
    def parse(self, node_name: str) -> tuple[str, int]:
        """The inverse of `generate`, by which a rescue file is read."""


class SimpleFormatter(NodeNameFormatter):
    """Names such as `layer:5`."""

    def __init__(
        self, separator: str = DEFAULT_SEPARATOR, index_format: str = "{:d}", offset: int = 0
    ) -> None:
        self.separator = separator
        self.index_format = index_format
        self.offset = offset

    def generate(self, layer_name: str, node_index: int) -> str:
        if self.separator in layer_name:
            raise LayerNameContainsSeparator(
                f"the name {layer_name!r} holds the separator {self.separator!r}"
            )
        name = f"{layer_name}{self.separator}{self.index_format.format(node_index + self.offset)}"
        try:
            is_readable = self.parse(name) == (layer_name, node_index)
        except ValueError:
            is_readable = False
        if not is_readable:
            raise CannotInvertFormat(f"{name!r} does not read back as node {node_index} of {layer_name!r}")
        return name

    def parse(self, node_name: str) -> tuple[str, int]:
        layer_name, separator, number = node_name.rpartition(self.separator)
        if not separator:
            raise ValueError(f"the node name {node_name!r} lacks the separator {self.separator!r}")
        return layer_name, int(number) - self.offset
