"""Transformers with random weights, stored as Dorado stores them.

The weights come from NumPy's legacy generator, whose stream never changes, so a peer's answer for
a seed stays valid. As a program, this writes one of full size into a folder, for benchmarks.
"""

import sys
from pathlib import Path

import numpy as np
import torch

from dorado_models import conv, save_tensor, toml_tables

R10_SUP = "dna_r10.4.1_e8.2_400bps_sup@v5.0.0"
#: The published size, which has 79 M weights.
FULL_SIZE = {"depth": 18, "width": 512, "hidden": 2048, "stem": 64, "state_len": 5}

_CONFIG = """
[run_info]
sample_rate = {rate_hz}
[scaling]
strategy = "pa"
[standardisation]
standardise = 1
mean = 93.7
stdev = 23.5
[qscore]
scale = 1.0
bias = 0.0
[basecaller]
chunksize = 12288
overlap = 600
[model.encoder.transformer_encoder]
depth = {depth}
[model.encoder.transformer_encoder.layer]
type = "transformerencoderlayer"
d_model = {width}
nhead = {heads}
dim_feedforward = {hidden}
deepnorm_alpha = {alpha}
attn_window = {window}
[model.encoder.upsample]
type = "linearupsample"
d_model = {width}
scale_factor = 2
[model.encoder.crf]
type = "linearcrfencoder"
insize = {width}
n_base = 4
state_len = {state_len}
scale = 5.0
blank_score = 2.0
expand_blanks = true
permute = [1, 0, 2]
"""


def write_transformer(
    folder, depth=2, width=128, hidden=192, stem=16, state_len=3, window=(127, 128), heads=None
):
    heads, alpha = heads or width // 64, round((2 * depth) ** 0.25, 7)
    rate_hz, window = 4000 if folder.name.startswith("rna") else 5000, list(window)
    convs = [conv(1, stem, 5), conv(stem, stem, 5), conv(stem, 2 * stem, 9, 3)]
    convs += [conv(2 * stem, 2 * stem, 9, 2), conv(2 * stem, width, 5, 2)]
    permute = {"type": "permute", "dims": [0, 2, 1]}
    folder.mkdir(parents=True)
    text = _CONFIG.format(**locals()) + toml_tables("model.encoder.conv", [*convs, permute])
    (folder / "config.toml").write_text(text)
    random = np.random.RandomState(0)

    def save(name, *shape, gain=1.0, mean=0.0):
        values = mean + gain * random.standard_normal(shape) / np.prod(shape[1:]) ** 0.5
        save_tensor(folder / f"{name}.tensor", torch.tensor(values, dtype=torch.float32))

    for index, layer in enumerate(convs):
        shape = layer["size"], layer["insize"], layer["winlen"]
        save(f"conv.{index}.conv.weight", *shape, gain=1.6)
        save(f"conv.{index}.conv.bias", layer["size"], gain=0.2)
    for prefix in (f"transformer_encoder.{index}" for index in range(depth)):
        # Large enough for attention to pick out some keys, and for every part to matter.
        save(f"{prefix}.self_attn.Wqkv.weight", 3 * width, width, gain=1.3)
        save(f"{prefix}.self_attn.out_proj.weight", width, width, gain=0.5)
        save(f"{prefix}.self_attn.out_proj.bias", width, gain=0.1)
        save(f"{prefix}.ff.fc1.weight", 2 * hidden, width)
        save(f"{prefix}.ff.fc2.weight", width, hidden)
        save(f"{prefix}.norm1.weight", width, gain=0.1, mean=1)
        save(f"{prefix}.norm2.weight", width, gain=0.1, mean=1)
        save(f"{prefix}.deepnorm_alpha", gain=0, mean=round(alpha, 2))
    save("upsample.linear.weight", 2 * width, width)
    save("upsample.linear.bias", 2 * width, gain=0.1)
    save("crf.linear.weight", 4 ** (state_len + 1), width, gain=0.4)
    return folder


if __name__ == "__main__":
    write_transformer(Path(sys.argv[1]) / R10_SUP, **FULL_SIZE)
