"""The layers of a Dorado model, from any of the three ways in which `config.toml` lists them."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from porecall.errors import ModelError

Size = Annotated[int, Meta(gt=0)]
#: Published configs have these keys, which repeat what others say or matter only in training.
_IDLE_KEYS = {
    *("type", "bias", "insize", "size", "reverse", "n_base", "state_len", "expand_blanks"),
    *("permute", "deepnorm_beta", "max_seq_len"),
}


class Convolution(Struct, tag="convolution"):
    insize: int
    size: int
    winlen: int
    activation: str
    stride: int = 1
    padding: int | None = None
    # Batch norm is already folded into the weights; another kind could not have been.
    norm: Literal["batchnorm"] | None = None


class Clamp(Struct, tag="clamp"):
    min: float
    max: float


class Permute(Struct, tag="permute"):
    dims: tuple[Literal[2], Literal[0], Literal[1]] = (2, 0, 1)


class Lstm(Struct, tag="lstm"):
    insize: int
    size: int
    reverse: bool


class FactorisedLstm(Struct, tag="flstm"):
    """As in Dorado, each is as wide as the last convolution, and the first of them is reversed."""

    inner_dim: Size


class Transformer(Struct, tag="transformerencoderlayer"):
    depth: Size
    d_model: Size
    nhead: Size
    dim_feedforward: Size
    deepnorm_alpha: Annotated[float, Meta(gt=0)]
    attn_window: tuple[Annotated[int, Meta(ge=0, le=4096)], Annotated[int, Meta(ge=0, le=4096)]]
    #: Two names for one thing.
    rotary_base: Annotated[float, Meta(gt=0)] = 10_000.0
    theta: Annotated[float, Meta(gt=0)] | None = None


class Upsample(Struct, tag="linearupsample"):
    d_model: Size
    scale_factor: Size


class Linear(Struct, tag="linear"):
    in_features: int
    out_features: int
    #: Where this is not stated, the layer has a bias if the folder does.
    bias: bool | None = None


class CrfEncoder(Struct, tag="linearcrfencoder"):
    insize: int
    blank_score: float
    bias: bool = False
    activation: str | None = None
    scale: float = 1.0


_Recurrent = Convolution | Clamp | Permute | Lstm | FactorisedLstm | Linear | CrfEncoder
Layer = _Recurrent | Transformer | Upsample
#: Each layer in turn, after the start of its files' names.
Layers = list[tuple[str, Layer]]


def read_layers(config: dict[str, Any], any_keys: bool) -> Layers:
    """Without `any_keys`, a key that we do not know is refused: it may change the arithmetic."""

    def layer(fields: dict[str, Any], *kinds: Any) -> Any:
        named = {kind.__struct_config__.tag: kind for kind in kinds}
        if (kind := named.get(fields["type"])) is None:
            raise ModelError(f"it has a layer of type {fields['type']!r}, which is not supported")
        if not any_keys and (strange := fields.keys() - _IDLE_KEYS - set(kind.__struct_fields__)):
            raise ModelError(
                f"its {fields['type']} layer has the setting {min(strange)!r}, "
                "which is not supported"
            )
        return msgspec.convert(fields, kind, strict=False)  # Flags are written as 0 and 1.

    if parts := config.get("model", {}).get("encoder"):
        if strange := parts.keys() - {"type", "conv", "transformer_encoder", "upsample", "crf"}:
            raise ModelError(f"it has a part named {min(strange)!r}, which is not supported")
        stem = [fields for fields in parts["conv"]["sublayers"] if fields["type"] != "permute"]
        stack = parts["transformer_encoder"]
        return [
            *((f"conv.{index}", layer(fields, Convolution)) for index, fields in enumerate(stem)),
            ("", Permute()),
            ("transformer_encoder", layer(stack["layer"] | {"depth": stack["depth"]}, Transformer)),
            ("upsample", layer(parts["upsample"], Upsample)),
            ("crf", layer(parts["crf"], CrfEncoder)),
        ]
    encoder = config["encoder"]
    layers: Layers = []
    for fields in encoder["sublayers"] if "sublayers" in encoder else _implied_layers(encoder):
        # Files are numbered by layer, not counting clamps.
        number = sum(not isinstance(earlier, Clamp) for _, earlier in layers)
        layers.append((str(number), layer(fields, *_Recurrent.__args__)))
    return layers


def _implied_layers(encoder: dict[str, Any]) -> list[dict[str, Any]]:
    """Spell out the network that the flat keys of a config from before v4 stand for."""
    width, first = encoder["features"], encoder.get("first_conv_size", 4)
    depth = encoder.get("num_layers", 5)
    conv = {"type": "convolution", "activation": encoder.get("activation", "swish"), "winlen": 5}
    last = {"winlen": encoder.get("winlen", 19), "stride": encoder["stride"]}
    rnn = {"type": encoder.get("rnn_type", "lstm"), "insize": width, "size": width}
    crf = {"type": "linearcrfencoder", "insize": width, "bias": True, "activation": "tanh"}
    return [
        conv | {"insize": 1, "size": first},
        conv | {"insize": first, "size": 16},
        conv | {"insize": 16, "size": width} | last,
        {"type": "permute"},
        *(rnn | {"reverse": (depth - index) % 2} for index in range(depth)),
        crf | {"scale": encoder["scale"], "blank_score": encoder["blank_score"]},
    ]
