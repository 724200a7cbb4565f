"""Modified-base models with seeded weights, stored as Dorado stores them, and reads to give them.

`stored/modifications-peer.json` holds Dorado's answers for these, so the numbers must not change.
"""

import json
from dataclasses import dataclass, field

import numpy as np
import torch

from dorado_models import save_tensor
from porecall.card import CtcDecoding, MedianScaling, ModelCard
from porecall.reads import Call, Read, Run

DNA, RNA = "dna_r10.4.1_e8.2_400bps_hac@v5.0.0", "rna004_130bps_hac@v5.0.0"
STRIDE = 6


@dataclass(frozen=True)
class Family:
    name: str
    kind: str
    motif: str
    codes: tuple
    context: tuple
    stride: int = 3
    #: More keys of [modbases].
    stated: dict = field(default_factory=dict)
    #: For conv_lstm_v3: the stride of its k-mers' convolutions, and that of its merging one.
    listed: tuple = ()


_RNA = {"reverse_signal": True, "base_start_justify": True}
FAMILIES = {
    "conv_only": Family(f"{DNA}_5mCG@v0.1", "conv_only", "CG", ("m",), (50, 50)),
    "conv_lstm": Family(f"{DNA}_5mCG_5hmCG@v1", "conv_lstm", "CG", ("h", "m"), (50, 50)),
    "conv_lstm all": Family(f"{DNA}_6mA@v1", "conv_lstm", "A", ("a",), (100, 100)),
    "conv_lstm rna": Family(f"{RNA}_pseU@v1", "conv_lstm", "T", ("17802",), (150, 150), 3, _RNA),
    "v2": Family(f"{DNA}_5mCG_5hmCG@v3", "conv_lstm_v2", "CG", ("h", "m"), (96, 96), 6),
    "v2 all": Family(
        f"{DNA}_6mA@v3", "conv_lstm_v2", "A", ("a",), (149, 150), 3, {"chunk_size": 600}
    ),
    "v3 all": Family(
        f"{DNA}_4mC_5mC@v3",
        "conv_lstm_v3",
        "C",
        ("21839", "m"),
        (150, 150),
        6,
        {"chunk_size": 600},
        (1, 1),
    ),
    "v3 rna": Family(
        f"{RNA}_m6A_DRACH@v1",
        "conv_lstm_v3",
        "DRACH",
        ("a",),
        (144, 144),
        3,
        _RNA | {"chunk_size": 600, "motif_offset": 2},
        (3, 2),
    ),
}


def _table(name, keys):
    return f"[{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def _convolutions(family, size):
    """Each stack's (inputs, outputs, taps, stride)."""
    stride = family.stride
    if family.kind == "conv_only":
        merge = (2 * size, size, 5, 1), (size, size, 5, 1), (size, size, 3, 2), (size, size, 3, 2)
        return {
            "sig": ((1, 4, 11, 1), (4, 16, 11, 1), (16, size, 9, 3)),
            "seq": ((36, 16, 11, 1), (16, 32, 11, 1), (32, size, 9, 3)),
            "merge": merge,
        }
    kmer_stride, merge_stride = family.listed or (stride, 1)
    half = size // 3 if family.listed else size
    return {
        "sig": ((1, 4, 5, 1), (4, 16, 5, 1), (16, half, 9, stride)),
        "seq": ((36, 16, 5, 1), (16, half, 13, kmer_stride)),
        "merge": ((2 * half, size, 5, merge_stride),),
    }


def _config(family, size):
    classes = len(family.codes) + 1
    params = {"size": size, "kmer_len": 9, "num_out": classes, "stride": family.stride}
    modbases = {
        "mod_bases": family.codes,
        **{f"mod_long_names_{at}": code for at, code in enumerate(family.codes)},
        **{f"chunk_context_{at}": samples for at, samples in enumerate(family.context)},
        **{f"kmer_context_bases_{at}": 4 for at in (0, 1)},
        "motif": family.motif,
        "motif_offset": 0,
    }
    rescales = int(family.kind != "conv_only")
    tables = [
        ("general", {"model": family.kind}),
        ("modbases", modbases | family.stated),
        ("refinement", {"refine_do_rough_rescale": rescales, "refine_kmer_center_idx": 6}),
    ]
    if family.listed:
        params["sequence_stride"], upsampling = family.listed
        encoders = {"sig": "signal_encoder", "seq": "sequence_encoder", "merge": "encoder"}
        for stack, shapes in _convolutions(family, size).items():
            for at, shape in enumerate(shapes):
                layer = dict(zip(("insize", "size", "winlen", "stride"), shape, strict=True))
                layer |= {"type": "convolution", "activation": "swish" if at == 1 else "tanh"}
                tables.append((f"[{encoders[stack]}.sublayers]", layer))
        rest = [{"type": "lstm", "size": size, "reverse": reverse} for reverse in (0, 1)]
        rest.append({"type": "linear", "in_features": size, "out_features": classes})
        if upsampling > 1:
            rest.append({"type": "upsample", "size": classes, "scale_factor": upsampling})
        tables += [("[encoder.sublayers]", layer) for layer in rest]
    return "".join(_table(*table) for table in [*tables, ("model_params", params)])


def write_model(parent, family, size=48, gain=1.0, seed=0):
    """With a gain of 1, the probabilities spread widely. Much more makes the LSTMs chaotic."""
    folder, random = parent / family.name, np.random.RandomState(seed)
    folder.mkdir(parents=True)
    (folder / "config.toml").write_text(_config(family, size))

    def save(name, shape, deviation):
        values = random.normal(0, deviation, shape).astype(np.float32)
        save_tensor(folder / f"{name}.tensor", torch.from_numpy(values))

    def layer(weight, bias, shape, strength):
        save(weight, shape, strength / np.prod(shape[1:]) ** 0.5)
        save(bias, shape[:1], 0.1)

    for stack, shapes in _convolutions(family, size).items():
        for number, (inputs, outputs, taps, _) in enumerate(shapes, 1):
            name = f"{stack}_conv{number}"
            layer(f"{name}.weight", f"{name}.bias", (outputs, inputs, taps), 1.5)
    classes = len(family.codes) + 1
    if family.kind == "conv_only":
        layer("fc.weight", "fc.bias", (classes, 3 * size), 4)
        return folder
    for name in ("lstm1.{}_ih_l0", "lstm1.{}_hh_l0", "lstm2.{}_ih_l0", "lstm2.{}_hh_l0"):
        strength = gain * (3 if "_ih" in name else 1)
        layer(name.format("weight"), name.format("bias"), (4 * size, size), strength)
    layer("fc.weight", "fc.bias", (classes, size), 4 if family.listed else 12)
    if family.listed and (upsampling := family.listed[1]) > 1:
        shape = classes * upsampling, classes
        layer("linear_up.linear.weight", "linear_up.linear.bias", shape, 1)
    save("refine_kmer_levels", 4**9, 1)
    return folder


def called_read(bases, rna=False, seed=0):
    """Noisy steps, with a call that has a site of each motif at both ends and a part step after."""
    random = np.random.RandomState(seed)
    ends = "CGGACTA", "TGGACTCGAC"
    sequence = "".join(random.choice(list("ACGT"), max(bases - 17, 0))).join(ends)[-bases:]
    dwells = STRIDE * random.geometric(0.2 if rna else 0.5, bases)
    current = np.repeat(random.normal(0.3, 0.8, bases), dwells)
    current = np.pad(current, (10, 4), "edge")
    signal = np.rint(500 + 128 * (current + random.normal(0, 0.2, len(current)))).astype(np.int16)
    caller = ModelCard(
        name=RNA if rna else DNA,
        chemistry="rna004_130bps" if rna else "dna_r10.4.1_e8.2_400bps_5khz",
        sample_rate_hz=4000 if rna else 5000,
        scaling=MedianScaling(),
        stride=STRIDE,
        segment_samples=6000,
        overlap_samples=0,
        decoding=CtcDecoding(),
    )
    starts = 10 + np.cumsum(dwells) - dwells
    call = Call(
        sequence, np.full(bases, 20, np.uint8), starts, 10, len(signal), caller, 130.0, 32.0
    )
    return Read(f"read{seed}", signal, Run(caller.sample_rate_hz), 20.0, 0.25), call
