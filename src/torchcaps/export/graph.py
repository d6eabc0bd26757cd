"""A model as an ONNX graph of standard operators, with free batch size and text length."""

import copy
import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import numpy as np
import torch
from onnxscript import ir, opset18
from torch import Tensor, nn

from torchcaps.errors import TorchcapsError

OPSET = 18
# Protobuf's limit is 2 GiB. This leaves room for the nodes.
_LARGEST_FILE = 2**31 - 2**24


def convert(module: nn.Module, example: Tensor, outputs: Sequence[str]) -> ir.Model:
    """Trace `module`, which takes a batch of images or of tokens and returns a tuple."""
    free = ["batch"] if example.is_floating_point() else ["batch", "tokens"]
    try:
        with _quietly():
            program = torch.onnx.export(
                _with_onnx_layers(module) if "tokens" in free else module,
                (example,),
                dynamic_shapes=(dict.fromkeys(range(len(free)), torch.export.Dim.DYNAMIC),),
                opset_version=OPSET,
                custom_translation_table={torch.ops.aten.sigmoid.default: _sigmoid},
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = error.__cause__ or error
        reason = str(cause).strip().partition("\n")[0][:200]
        raise TorchcapsError(
            f"torch {torch.__version__} cannot export this model ({type(cause).__name__}: "
            f"{reason}).\nUpgrade torch and onnxscript."
        ) from error
    assert program is not None
    _add_interface(program.model.graph, [*free, *example.shape[len(free) :]], outputs)
    _remove_notes(program.model)
    return program.model


def save(model: ir.Model, file: Path) -> None:
    """Weights that do not fit into one file go beside it, with .data added to its name."""
    weights = (value.const_value for value in model.graph.initializers.values())
    size = sum(weight.nbytes for weight in weights if weight is not None)
    size += sum(len(text.encode()) for text in model.metadata_props.values())
    apart = f"{file.name}.data" if size > _LARGEST_FILE else None
    # Left to itself, ONNX would write text to a file called model.json.
    ir.save(model, file, format="protobuf", external_data=apart)


def _sigmoid(x: Any) -> Any:
    """ONNX Runtime's own has no correct digit below 1e-7, and calibration takes the logarithm."""
    one: Any = opset18.Constant(value_float=1.0)
    return opset18.Reciprocal(opset18.Add(one, opset18.Exp(opset18.Neg(x))))


class _OnnxLSTM(nn.Module):
    """A one-layer, batch-first `nn.LSTM` as ONNX's own operator. It can only be exported.

    Torch would unroll the recurrence while it traces, and so fix the text's length.
    """

    def __init__(self, lstm: nn.LSTM) -> None:
        super().__init__()
        assert lstm.batch_first and lstm.num_layers == 1 and not lstm.bidirectional
        self.hidden = lstm.hidden_size
        # Torch's gates run input, forget, cell, output; ONNX's input, output, forget, cell.
        weight, recurrence, *biases = (
            parameter.detach().unflatten(0, (4, -1))[[0, 3, 1, 2]].flatten(0, 1)[None]
            for parameter in lstm.parameters()
        )
        self.weight, self.recurrence = nn.Parameter(weight), nn.Parameter(recurrence)
        self.bias = nn.Parameter(torch.cat(biases, 1))

    def forward(self, words: Tensor) -> tuple[Tensor, None]:
        batch, tokens, _ = words.shape
        states = torch.onnx.ops.symbolic(
            "LSTM",
            (words.transpose(0, 1), self.weight, self.recurrence, self.bias),
            {"hidden_size": self.hidden},
            dtype=words.dtype,
            shape=(tokens, 1, batch, self.hidden),
            version=OPSET,
        )
        return states[:, 0].transpose(0, 1), None


def _with_onnx_layers(module: nn.Module) -> nn.Module:
    """A copy that shares its weights, in which each LSTM is replaced."""
    shared = {id(tensor): tensor for tensor in (*module.parameters(), *module.buffers())}
    twin = copy.deepcopy(module, shared)
    for name, layer in list(twin.named_modules()):
        if isinstance(layer, nn.LSTM):
            twin.set_submodule(name, _OnnxLSTM(layer))
    return twin.eval()


def _add_interface(graph: ir.Graph, shape: Sequence[int | str], outputs: Sequence[str]) -> None:
    """Name the input and the outputs, and let the input be empty.

    An empty axis gets one entry of zeros, which is padding to a text model, and a row added so is
    cut from the outputs. On an empty batch, some operators of ONNX Runtime kill the process.
    """
    nodes: list[ir.Node] = []

    def op(kind: str, *inputs: ir.Value, **attributes: Any) -> ir.Value:
        nodes.append(ir.node(kind, inputs, attributes, name=f"interface_node_{len(nodes)}"))
        nodes[-1].outputs[0].name = f"interface_{len(nodes)}"
        return nodes[-1].outputs[0]

    def constant(*values: int) -> ir.Value:
        return op("Constant", value=ir.tensor(np.array(values, dtype=np.int64)))

    traced = graph.inputs[0]
    given = ir.Value(name="inputs", type=traced.type, shape=ir.Shape(shape))
    zero, zeros = constant(0), constant(*[0] * len(shape))
    batch = op("Shape", given, end=1)
    missing = op("Max", op("Sub", constant(1), op("Shape", given)), zeros)
    padded = op("Pad", given, op("Concat", zeros, missing, axis=0))
    padded.type, padded.shape = traced.type, traced.shape
    ir.convenience.replace_all_uses_with(traced, padded)
    graph.inputs[0] = given
    graph.insert_before(graph[0], nodes)

    for index, (output, found) in enumerate(zip(outputs, list(graph.outputs), strict=True)):
        assert found.shape is not None
        cut = op("Slice", found, zero, batch, zero)
        cut.name, cut.type, cut.shape = output, found.type, ir.Shape(["batch", *found.shape[1:]])
        graph.append(nodes[-1])
        graph.outputs[index] = cut


def _remove_notes(model: ir.Model) -> None:
    """The exporter notes each node's stack trace, with the paths of this machine."""
    parts: list[Any] = [model, *model.functions.values()]
    for graph in model.graphs():
        parts += [graph, *graph.inputs, *graph.initializers.values()]
    bodies: list[ir.Graph | ir.Function] = [model.graph, *model.functions.values()]
    for body in bodies:
        for node in ir.traversal.RecursiveGraphIterator(body):
            parts += [node, *node.outputs]
    for part in parts:
        part.metadata_props.clear()
        part.doc_string = None


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter logs, warns and prints of its own workings, which a user cannot act on."""
    disabled, sink = logging.root.manager.disable, io.StringIO()
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stdout(sink), redirect_stderr(sink):
            yield
    finally:
        logging.disable(disabled)
