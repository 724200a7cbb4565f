"""A model file: a floating-point ONNX graph with its card in the metadata."""

import hashlib
import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import onnx
from google.protobuf.message import DecodeError

from porecall.card import METADATA_KEY, ModelCard
from porecall.errors import ModelError
from porecall.whole_files import write_whole

_DIGEST_KEY = "porecall.graph_sha256"
#: Protobuf's wire type for strings and messages.
_HAS_LENGTH = 2


@dataclass(frozen=True)
class ModelFile:
    network: onnx.ModelProto
    card: ModelCard
    #: Covers the graph, the weights and the card.
    digest: str


def _graph_digest(graph: bytes | memoryview, network: onnx.ModelProto) -> str:
    digest = hashlib.sha256(graph)
    for function in network.functions:
        digest.update(function.SerializeToString())
    return digest.hexdigest()


def read_model(path: Path) -> ModelFile:
    with _reporting(path):
        data = path.read_bytes()
        network = onnx.ModelProto.FromString(data)
        card, digest, checksum = _described(network)
        start, end = _find_graph(io.BytesIO(data))
        # Damaged weights would still load, and silently give wrong bases.
        if checksum != _graph_digest(memoryview(data)[start:end], network):
            raise ModelError("it is damaged: its weights do not match their checksum")
    return ModelFile(network, card, digest)


def read_card(path: Path) -> tuple[ModelCard, str]:
    """The card and the digest alone. They follow the graph, which is not even read."""
    with _reporting(path), path.open("rb") as file:
        file.seek(_find_graph(file)[1])
        return _described(onnx.ModelProto.FromString(file.read()))[:2]


@contextmanager
def _reporting(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, DecodeError, ModelError) as error:
        cause = "it is damaged or not ONNX" if isinstance(error, DecodeError) else error
        if path.suffix == ".ckpt":
            cause = "it is a checkpoint; make a model of it with `basecall-models export`"
        raise ModelError(f"cannot use the model file {path}: {cause}") from None


def _described(network: onnx.ModelProto) -> tuple[ModelCard, str, str]:
    """The card, the model's digest, and the checksum of its graph."""
    metadata = {entry.key: entry.value for entry in network.metadata_props}
    if not {METADATA_KEY, _DIGEST_KEY} <= metadata.keys():
        raise ModelError("it has no model card")
    text, checksum = metadata[METADATA_KEY], metadata[_DIGEST_KEY]
    digest = hashlib.sha256(f"{checksum}{text}".encode()).hexdigest()
    return ModelCard.from_json(text), digest, checksum


def _find_graph(file: BinaryIO) -> tuple[int, int]:
    """Where the graph starts and ends in a serialised model, whose fields are in order.

    A field is a tag and a number. The number is its value, or the length of the bytes that follow.
    """
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    for _ in range(onnx.ModelProto.GRAPH_FIELD_NUMBER):
        tag, number = _read_varint(file), _read_varint(file)
        start, end = file.tell(), file.tell() + (number if tag & 7 == _HAS_LENGTH else 0)
        if end > size:
            break
        if tag >> 3 == onnx.ModelProto.GRAPH_FIELD_NUMBER:
            return start, end
        file.seek(end)
    raise DecodeError


def _read_varint(file: BinaryIO) -> int:
    number = 0
    for shift in range(0, 70, 7):
        byte = int.from_bytes(file.read(1))
        number |= (byte & 127) << shift
        if byte < 128:
            return number
    raise DecodeError


def write_model(path: Path, network: onnx.ModelProto, card: ModelCard) -> None:
    """Check the card, and put the whole file in place at once."""
    text = ModelCard.from_json(card.to_json()).to_json()
    checksum = _graph_digest(network.graph.SerializeToString(), network)
    onnx.helper.set_model_props(network, {METADATA_KEY: text, _DIGEST_KEY: checksum})
    write_whole(path, network.SerializeToString())
