"""ONNX files that hold no float network: what each is, and what to give in its place."""

import re

import onnx

from ftrain.errors import FtrainError

_NAMES_IN_MESSAGE = 4
# A pattern for `domain.operator`, and what a file with such a node is.
_KINDS = {
    r".*(Quant|Dequant|QLinear|QOrdered|QGemm|QAttention|Integer|NBits|Bnb4|MultiThreshold).*": (
        "it is a quantised model ({}); give the float model that it was made from, "
        "as ftrain chooses its own number format"
    ),
    r"ai\.onnx\.ml\..*": (
        "it has operators of classical machine learning ({}), as skl2onnx writes them; "
        "give a neural network from PyTorch or Keras, or train the zoo's mlp on the data"
    ),
    r"com\.microsoft\.(nchwc\..*|Fused(Conv|Gemm|MatMul))": (
        "it was optimised by onnxruntime ({}); give the file as it was first exported"
    ),
}


def refuse(proto: onnx.ModelProto) -> None:
    operators = {f"{node.domain}.{node.op_type}": node.op_type for node in proto.graph.node}
    for pattern, message in _KINDS.items():
        found = [name for full, name in operators.items() if re.fullmatch(pattern, full[:200])]
        if found:
            shown = (name if name.isalnum() else repr(name) for name in found[:_NAMES_IN_MESSAGE])
            raise FtrainError(message.format(", ".join(name[:60] for name in shown)))
