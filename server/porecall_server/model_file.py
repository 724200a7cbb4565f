"""A model file: a floating-point ONNX graph with its card in the metadata."""

import hashlib
import os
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


def read_model(path: Path, check_weights: bool = True) -> ModelFile:
    try:
        network = onnx.ModelProto.FromString(path.read_bytes())
        metadata = {entry.key: entry.value for entry in network.metadata_props}
        if not {METADATA_KEY, _DIGEST_KEY} <= metadata.keys():
            raise ModelError("it has no model card")
        card = ModelCard.from_json(metadata[METADATA_KEY])
        # Damaged weights would still load, and silently give wrong bases.
        if check_weights and metadata[_DIGEST_KEY] != _graph_digest(network):
            raise ModelError("it is damaged: its weights do not match their checksum")
    except (OSError, DecodeError, ModelError) as error:
        cause = "it is damaged or not ONNX" if isinstance(error, DecodeError) else error
        raise ModelError(f"cannot use the model file {path}: {cause}") from None
    digest = hashlib.sha256(f"{metadata[_DIGEST_KEY]}{metadata[METADATA_KEY]}".encode())
    return ModelFile(network, card, digest.hexdigest())


def read_card(path: Path) -> tuple[ModelCard, str]:
    """The card and the digest alone."""
    model = read_model(path, check_weights=False)
    return model.card, model.digest


def write_model(path: Path, network: onnx.ModelProto, card: ModelCard) -> None:
    """Check the card, and put the whole file in place at once."""
    text = ModelCard.from_json(card.to_json()).to_json()
    onnx.helper.set_model_props(network, {METADATA_KEY: text, _DIGEST_KEY: _graph_digest(network)})
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        with unfinished.open("wb") as file:
            file.write(network.SerializeToString())
            file.flush()
            os.fsync(file.fileno())
        unfinished.replace(path)
    finally:
        unfinished.unlink(missing_ok=True)
