"""The identity of a model's calls in fp32, and with the GPU's fp16 graph run on the CPU.

python benchmarks/fp16.py MODEL.onnx READS REFERENCE.fasta [MOST_READS]
"""

import sys
import tempfile
from itertools import islice
from pathlib import Path

from measuring import count_samples  # isort: skip (it puts tests/ on the path)

from fp16_on_cpu import Fp16Network, accuracy
from porecall import read_files
from porecall_server.lowering.cpu import CpuNetwork
from porecall_server.model_file import read_model


def main(model_path, reads_path, reference, most_reads=None):
    model = read_model(Path(model_path))
    reads = list(islice(read_files(reads_path), most_reads and int(most_reads)))
    print(f"{model.card.name}: {len(reads)} reads, {count_samples(reads):,} samples")
    for title, network in (
        ("fp32", CpuNetwork(model.network, {}, precision="fp32")),
        ("fp16", Fp16Network(model.network, model.card.stride)),
    ):
        with tempfile.TemporaryDirectory() as folder:
            found = accuracy(network, model.card, reads, Path(reference), Path(folder), 1)
        pooled, median = found.pooled_identity_percent, found.median_identity_percent
        print(f"{title}: identity {pooled:.3f}% pooled, {median:.3f}% median")


if __name__ == "__main__":
    main(*sys.argv[1:])
