"""A model file: a floating-point ONNX graph with its card in the metadata."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError

from porecall.card import METADATA_KEY, ModelCard
from porecall.errors import ModelError

_DIGEST_KEY = "porecall.graph_sha256"


@dataclass(frozen=True)
class ModelFile:
    network: onnx.ModelProto
    card: ModelCard
    #: Covers the graph, the weights and the card.
    digest: str


def _graph_digest(network: onnx.ModelProto) -> str:
    return hashlib.sha256(network.graph.SerializeToString()).hexdigest()


def read_model(path: Path) -> ModelFile:
    try:
        content = path.read_bytes()
        network = onnx.ModelProto.FromString(content)
        metadata = {entry.key: entry.value for entry in network.metadata_props}
        if METADATA_KEY not in metadata:
            raise ModelError("it has no model card")
        card = ModelCard.from_json(metadata[METADATA_KEY])
        # Damaged weights would still load, and silently give wrong bases.
        if metadata.get(_DIGEST_KEY) != _graph_digest(network):
            raise ModelError("its weights do not match their checksum")
    except (OSError, DecodeError, ModelError) as error:
        cause = "it is damaged or not ONNX" if isinstance(error, DecodeError) else error
        raise ModelError(f"cannot use the model file {path}: {cause}") from None
    return ModelFile(network, card, hashlib.sha256(content).hexdigest())


def write_model(path: Path, network: onnx.ModelProto, card: ModelCard) -> None:
    """Check the card, and put the whole file in place at once."""
    text = ModelCard.from_json(card.to_json()).to_json()
    onnx.helper.set_model_props(network, {METADATA_KEY: text, _DIGEST_KEY: _graph_digest(network)})
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f"{path.name}.partial")
    unfinished.write_bytes(network.SerializeToString())
    unfinished.replace(path)
