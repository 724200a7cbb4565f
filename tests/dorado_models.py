"""Small models with random weights, stored as Dorado stores them, and PyTorch's view of them."""

import json
import warnings

import torch
from torch import nn

R10_HAC = "dna_r10.4.1_e8.2_400bps_hac@v5.0.0"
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


def sublayer_config(layers):
    tables = (
        "[[encoder.sublayers]]\n" + "".join(f"{k} = {json.dumps(v)}\n" for k, v in layer.items())
        for layer in layers
    )
    return '[encoder]\ntype = "serial"\n' + "".join(tables)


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
            weights.data *= 12 if layer["type"] == "linearcrfencoder" else 2.5
            save_tensor(folder / f"{number}.{prefix}.{name}.tensor", weights)
        modules.append(module)
        number += layer["type"] != "clamp"

    @torch.no_grad()
    def scores(signal):
        x = torch.from_numpy(signal)
        for layer, module in zip(layers, modules, strict=True):
            if layer["type"] == "permute":
                x = x.permute(2, 0, 1)
            elif layer["type"] == "lstm":
                x = module(x.flip(0))[0].flip(0) if layer["reverse"] else module(x)[0]
            else:
                activation = {"swish": nn.SiLU(), "tanh": nn.Tanh(), None: nn.Identity()}
                x = activation[layer.get("activation")](module(x)) * layer.get("scale", 1)
        return x.numpy()

    return scores


def _module(layer, scores_per_step):
    match layer["type"]:
        case "convolution":
            sizes = (layer[key] for key in ("insize", "size", "winlen", "stride", "padding"))
            return "conv", nn.Conv1d(*sizes)
        case "lstm":
            return "rnn", nn.LSTM(layer["insize"], layer["size"])
        case "linear":
            return "linear", nn.Linear(layer["in_features"], layer["out_features"])
        case "linearcrfencoder":
            return "linear", nn.Linear(layer["insize"], scores_per_step, layer["bias"])
        case "clamp":
            return "", nn.Hardtanh(layer["min"], layer["max"])
    return "", nn.Identity()
