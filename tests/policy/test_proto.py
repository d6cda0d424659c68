"""ONNX's message classes are loaded from a file that is no public part of onnx."""

import onnx

from reqward.policy import proto


def test_the_file_is_where_we_look_and_holds_onnxs_own_classes():
    assert proto.messages is not onnx, "onnx has moved it, so every start imports all of onnx"
    assert proto.messages.ModelProto is onnx.ModelProto
    assert proto.messages.TensorProto is onnx.TensorProto


def test_without_the_file_the_package_is_imported():
    assert proto.load_messages("moved.py") is onnx
