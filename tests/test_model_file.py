import onnx
import pytest

from dorado_models import R10_HAC, v6_layers, write_dorado_model
from porecall.errors import ModelError
from porecall_export.dorado import convert
from porecall_server.model_file import read_card, read_model, write_model


@pytest.fixture
def path(tmp_path):
    """A model whose graph calls functions."""
    write_dorado_model(tmp_path / R10_HAC, v6_layers(depth=1))
    write_model(tmp_path / "model.onnx", *convert(tmp_path / R10_HAC))
    return tmp_path / "model.onnx"


def test_a_card_is_read_without_the_graph(path):
    whole, data = read_model(path), path.read_bytes()
    graph = whole.network.graph.SerializeToString()
    path.write_bytes(data.replace(graph, b"\xff" * len(graph)))
    assert read_card(path) == (whole.card, whole.digest)
    with pytest.raises(ModelError, match="damaged"):
        read_model(path)


def test_a_file_that_is_cut_short_or_foreign_has_no_card(path):
    data = path.read_bytes()
    cuts = [data[:end] for end in (*range(40), len(data) // 2, len(data) - 1)]
    for damaged in *cuts, b"\xff" * 100, b"<html>Not found</html>":
        path.write_bytes(damaged)
        with pytest.raises(ModelError, match="cannot use the model file"):
            read_card(path)


def test_the_checksum_covers_functions(path):
    network = onnx.load(path)
    network.functions[0].node[-1].op_type = "Loop"
    onnx.save(network, path)
    with pytest.raises(ModelError, match="checksum"):
        read_model(path)
