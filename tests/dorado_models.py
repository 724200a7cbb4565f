"""Small models with random weights, stored as Dorado stores them, and PyTorch's view of them."""

import json
import warnings

import torch
from torch import nn

R10_HAC = "dna_r10.4.1_e8.2_400bps_hac@v5.0.0"
R10_HAC_V6 = "dna_r10.4.1_e8.2_400bps_hac@v6.0.0"
PA_SCALING = """
[scaling]
strategy = "pa"
[standardisation]
standardise = 1
mean = 93.7
stdev = 23.5
[basecaller]
chunksize = 1200
overlap = 120
"""


def conv(inputs, outputs, taps, stride=1, activation="swish"):
    sizes = {"insize": inputs, "size": outputs, "winlen": taps, "stride": stride}
    return {"type": "convolution", **sizes, "padding": taps // 2, "activation": activation}


def clamp(low, high):
    return {"type": "clamp", "min": low, "max": high}


def lstms(count, width):
    layer = {"type": "lstm", "insize": width, "size": width}
    permute = {"type": "permute", "dims": [2, 0, 1]}
    return [permute, *({**layer, "reverse": (count - index) % 2} for index in range(count))]


def crf(inputs, **more):
    return {"type": "linearcrfencoder", "insize": inputs, "blank_score": 2.0, "bias": False, **more}


def v5_layers(depth=3, width=32):
    stem = conv(1, 16, 5), conv(16, 16, 5), conv(16, width, 19, 6, "tanh")
    return [*stem, *lstms(depth, width), crf(width), clamp(-5.0, 5.0)]


def v6_layers(depth=3, width=128, inner=64):
    stem = conv(1, 16, 5), conv(16, 16, 5), conv(16, width, 19, 6, "tanh")
    permute, *plain = lstms(depth, width)
    factorised = (layer | {"type": "flstm", "inner_dim": inner} for layer in plain)
    narrow = {"type": "linear", "in_features": width, "out_features": inner, "bias": False}
    return [*stem, permute, *factorised, narrow, crf(inner, activation="tanh", scale=5.0)]


def toml_tables(parent, layers):
    return "".join(
        f"[[{parent}.sublayers]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in layer.items())
        for layer in layers
    )


def sublayer_config(layers):
    return '[encoder]\ntype = "serial"\n' + toml_tables("encoder", layers)


def save_tensor(path, tensor):
    holder = nn.Module()
    holder.register_parameter("0", nn.Parameter(tensor.detach()))
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # TorchScript is deprecated, but it is Dorado's format.
        torch.jit.script(holder).save(str(path))


def write_dorado_model(folder, layers=None, config=None, state_len=3, seed=0):
    """Give a function from a [1, 1, samples] array to the scores that PyTorch computes."""
    layers = layers or v5_layers()
    folder.mkdir(parents=True)
    head = f"[input]\nfeatures = 1\n[global_norm]\nstate_len = {state_len}\n"
    (folder / "config.toml").write_text(head + (config or PA_SCALING + sublayer_config(layers)))
    torch.manual_seed(seed)
    modules, number = [], 0
    for layer in layers:
        prefix, module = _module(layer, 4 ** (state_len + 1))
        for name, weights in module.named_parameters():
            # Large enough for the signal to shape the scores.
            weights.data *= {"linearcrfencoder": 12, "flstm": 1.9}.get(layer["type"], 2.5)
            save_tensor(folder / f"{number}.{prefix}.{name}.tensor", weights)
        modules.append(module)
        number += layer["type"] != "clamp"

    @torch.no_grad()
    def scores(signal):
        x = torch.from_numpy(signal)
        for layer, module in zip(layers, modules, strict=True):
            if layer["type"] == "permute":
                x = x.permute(2, 0, 1)
            elif layer["type"] in ("lstm", "flstm"):
                x = module(x.flip(0))[0].flip(0) if layer["reverse"] else module(x)[0]
            else:
                activation = {"swish": nn.SiLU(), "tanh": nn.Tanh(), None: nn.Identity()}
                x = activation[layer.get("activation")](module(x)) * layer.get("scale", 1)
        return x.numpy()

    return scores


class _FactorisedLstm(nn.Module):
    def __init__(self, width, inner):
        super().__init__()
        for side in ("ih", "hh"):
            down, up = nn.Linear(width, inner), nn.Linear(inner, 4 * width)
            self.register_parameter(f"dn_weight_{side}", down.weight)
            self.register_parameter(f"up_weight_{side}", up.weight)
            self.register_parameter(f"up_bias_{side}", up.bias)

    def forward(self, x):
        hidden, cell, outputs = torch.zeros_like(x[0]), 0, []
        for gates in x @ self.dn_weight_ih.T @ self.up_weight_ih.T + self.up_bias_ih:
            gates = gates + hidden @ self.dn_weight_hh.T @ self.up_weight_hh.T + self.up_bias_hh
            admit, keep, _, show = (gates / 5 + 0.5).clamp(0, 1).chunk(4, 1)
            cell = keep * cell + admit * gates.chunk(4, 1)[2].clamp(-1, 1)
            outputs.append(hidden := show * cell.tanh())
        return torch.stack(outputs), None


def _module(layer, scores_per_step):
    match layer["type"]:
        case "convolution":
            sizes = (layer[key] for key in ("insize", "size", "winlen", "stride", "padding"))
            return "conv", nn.Conv1d(*sizes)
        case "lstm":
            return "rnn", nn.LSTM(layer["insize"], layer["size"])
        case "flstm":
            return "rnn", _FactorisedLstm(layer["size"], layer["inner_dim"])
        case "linear":
            sizes = layer["in_features"], layer["out_features"]
            return "linear", nn.Linear(*sizes, layer.get("bias", True))
        case "linearcrfencoder":
            return "linear", nn.Linear(layer["insize"], scores_per_step, layer["bias"])
        case "clamp":
            return "", nn.Hardtanh(layer["min"], layer["max"])
    return "", nn.Identity()
