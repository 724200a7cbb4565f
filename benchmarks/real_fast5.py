"""Writes reads as single-read FAST5 files that are otherwise copies of a real one."""

import h5py
import numpy as np
import vbz_h5py_plugin  # noqa: F401


def write_like(template, folder, reads):
    """The signal is written first, so that no two files have their metadata in the same place.

    Tables of events and moves are cut in proportion to the signal.
    """
    folder.mkdir()
    with h5py.File(template) as real:
        (raw,) = real["Raw/Reads"].values()
        number, _, values, _ = raw["Signal"].id.get_create_plist().get_filter(0)
        options = {"compression": number, "compression_opts": values}
        if number == h5py.h5z.FILTER_DEFLATE:
            options = {"compression": values[0]}
        tables = {}

        def note(name, found):
            if name.startswith("Analyses") and getattr(found, "ndim", 0):
                tables[name] = found[()]

        real.visititems(note)
        with h5py.File("rest", "w", driver="core", backing_store=False) as rest:
            for name in set(real) - {"Raw"}:
                real.copy(name, rest)
            for name in tables:
                del rest[name]
            attributes, samples = dict(raw.attrs), len(raw["Signal"])
            for read in reads:
                with h5py.File(folder / f"{read.read_id}.fast5", "w") as file:
                    group = file.create_group(raw.name)
                    group.create_dataset("Signal", data=read.signal, **options)
                    own = {"read_id": np.bytes_(read.read_id), "start_time": read.start_sample}
                    group.attrs.update(attributes | own)
                    for name in rest:
                        rest.copy(name, file)
                    file["UniqueGlobalKey/channel_id"].attrs.update(
                        channel_number=str(read.channel),
                        offset=read.pa_offset,
                        range=read.pa_scale * 8192,
                        digitisation=8192.0,
                    )
                    for name, table in tables.items():
                        rows = len(table) * len(read.signal) // samples
                        file.create_dataset(name, data=table[:rows], compression=1)
