"""Undoes what PyTorch's exporters do to weights, as far as the file tells.

Both store equal tensors once, store a tied weight again where it is transposed, and write
parameters, buffers and constants alike. The dynamo exporter records what each node was made from.
"""

from onnx import GraphProto

from graphad.onnx.reading.files import Stored
from graphad.onnx.reading.pytorch import dynamo, fx, tensors, torchscript


def restore(graph: GraphProto, stored: Stored) -> tensors.Provenance:
    """Changes the nodes and `stored`, so that each of the module's tensors is one initialiser."""
    file = tensors.File(graph, stored)
    if signature := fx.note(graph, "ExportedProgram.graph_signature"):
        dynamo.Recovery(file, signature).run()
    else:
        torchscript.recover(file)
    return file.provenance
