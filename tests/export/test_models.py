"""Every model's file, on other inputs than those of the export's own check."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import torchcaps

onnxruntime = pytest.importorskip("onnxruntime")
pytestmark = pytest.mark.usefixtures("reference_backend")
# An lstm is the first half of a bilstm.
NAMES = [*(name for name in torchcaps.list_models() if name != "lstm"), "capsule-head-image"]


def batches(classifier):
    generator = torch.Generator().manual_seed(1)
    shape = classifier.preprocessing.model_arguments().get("input_shape")
    for rows in (1, 7):
        if shape:
            yield torch.rand(rows, *shape, generator=generator)
            continue
        for length in (0, 1, 3, 4, 11, 24):
            tokens = torch.randint(16, (rows, length), generator=generator)
            ends = torch.randint(length + 1, (rows, 1), generator=generator)
            yield tokens * (torch.arange(length) <= ends)


@pytest.mark.parametrize("name", NAMES)
def test_agrees_with_pytorch(exported, name):
    classifier, file = exported(name)
    session = onnxruntime.InferenceSession(file.read_bytes())
    outputs, seen = [output.name for output in session.get_outputs()], []
    for batch in batches(classifier):
        with torch.no_grad():
            scores, capsules, _ = classifier.model(batch)
        expected = {"scores": scores} | ({} if capsules is None else {"capsules": capsules})
        expected["probabilities"] = classifier.calibration(scores)
        assert outputs == list(expected)
        found = session.run(None, {"inputs": batch.numpy()})
        for one, wanted in zip(found, expected.values(), strict=True):
            np.testing.assert_allclose(one, wanted.numpy(), rtol=0, atol=1e-4, strict=True)
        seen.append(scores)
    assert torch.cat(seen).std(0).max() > 1e-3  # A model that ignored its input would prove little.

    nothing = session.run(["scores"], {"inputs": batch[:0].numpy()})[0]
    assert nothing.shape == (0, len(classifier.labels), *scores.shape[2:])
    assert session.get_inputs()[0].shape[0] == session.get_outputs()[0].shape[0] == "batch"
    assert json.loads(session.get_modelmeta().custom_metadata_map["labels"]) == classifier.labels


@pytest.mark.parametrize("name", NAMES)
def test_is_one_standard_file_that_tells_nothing_of_the_machine(exported, name):
    import onnx

    _, file = exported(name)
    assert [path for path in file.parent.iterdir() if "onnx" in path.name] == [file]
    content = file.read_bytes()
    for secret in (file.parents[1], Path(torchcaps.__file__).parent, sys.prefix, '.py"', "pkg."):
        assert str(secret).encode() not in content
    model = onnx.load_from_string(content)
    onnx.checker.check_model(model, full_check=True)
    assert {node.domain for node in model.graph.node} == {""}


def test_small_probabilities_keep_their_digits(exported):
    import onnx
    from onnx.numpy_helper import from_array

    model = onnx.load(exported("bilstm")[1])
    values = {"model.head.weight": np.zeros((3, 12)), "model.head.bias": [-25, -17, 100]}
    for tensor in model.graph.initializer:
        if tensor.name in values:
            tensor.CopyFrom(from_array(np.float32(values[tensor.name]), tensor.name))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    scores = session.run(["scores"], {"inputs": np.ones((1, 2), dtype=np.int64)})[0]
    np.testing.assert_allclose(scores[0], [np.exp(-25), np.exp(-17), 1], rtol=1e-4)


def test_metadata_standardises_signals(exported):
    classifier, file = exported("cnn")
    session = onnxruntime.InferenceSession(file)
    rules = json.loads(session.get_modelmeta().custom_metadata_map["preprocessing"])
    signals = np.random.default_rng(1).normal(5, 3, (4, rules["channels"], rules["length"]))
    assert rules["side"] is None
    inputs = np.float32((signals - rules["mean"]) / rules["scale"])[:, :, None]
    scores = session.run(["scores"], {"inputs": inputs})[0]
    np.testing.assert_allclose(scores, classifier.scores(signals), atol=1e-4)
