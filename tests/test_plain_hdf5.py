"""The direct reader of FAST5 gives what the HDF5 library gives, or else leaves the file to it."""

import contextlib
import io
from dataclasses import replace

import h5py
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from porecall.readers import fast5_library, plain_hdf5, read_file
from porecall.readers.fast5_layout import Reader
from porecall.readers.fast5_library import Packed
from porecall.reads import Read
from real_data import DATA, needs_real_data
from signal_files import noise_reads, write_fast5

VBZ = {"compression": 32020, "compression_opts": (0, 2, 1, 1)}
REASONS = h5py.enum_dtype({"unknown": 0, "signal_positive": 4, "exactly8": 9}, "u1")


def facts(read):
    return repr(vars(read) | {"signal": read.signal.tobytes(), "file_name": ""})


def direct(data):
    """The reads as far as the direct reader goes, and whether that is to the end."""
    reads, packed = [], Packed("a.fast5", data)
    with contextlib.suppress(*plain_hdf5.FAULTS):
        root = plain_hdf5.open_root(io.BytesIO(data), lambda: fast5_library.root_links(packed))
        reader = Reader(root, packed.name)
        reads.extend(facts(reader.read(place)) for place in reader.places)
        return reads, True
    return reads, False


def library(data):
    """The reads by way of h5py, with None for each that it cannot load."""
    reads = []
    with contextlib.suppress(ValueError):
        found = fast5_library.each_read(Packed("a.fast5", data), "read")
        reads.extend(facts(read) if isinstance(read, Read) else None for _, read in found)
    return reads


@contextlib.contextmanager
def changing(data):
    with h5py.File(data, "r+") as file:
        yield file


def written(lengths, **options):
    return write_fast5(io.BytesIO(), noise_reads(lengths), **options)


def as_minknow(data):
    """A copy whose groups keep their order of creation, and whose text is of variable length."""
    access, creation = h5py.h5p.create(h5py.h5p.FILE_ACCESS), h5py.h5p.create(h5py.h5p.FILE_CREATE)
    access.set_fileobj_driver(h5py.h5fd.fileobj_driver, copy := io.BytesIO())
    access.set_libver_bounds(h5py.h5f.LIBVER_EARLIEST, h5py.h5f.LIBVER_LATEST)
    creation.set_link_creation_order(h5py.h5p.CRT_ORDER_TRACKED)
    made = h5py.h5f.create(b"copy", fapl=access, fcpl=creation)
    with h5py.File(data) as source, h5py.File(made) as file:
        for name in reversed(source):
            source.copy(name, file)
            for group in file[name].values():
                texts = {k: v.decode() for k, v in group.attrs.items() if isinstance(v, bytes)}
                group.attrs.update(texts)
    return copy


@needs_real_data
def test_every_real_file_is_read_directly():
    paths = set(DATA.rglob("*.fast5")) - {DATA / "formats/read_file_v0.6_single.fast5"}
    assert len(paths) > 15
    for path in paths:
        assert direct(path.read_bytes()) == (library(path.read_bytes()), True), path


@pytest.mark.parametrize("reads", [3, 300])
@pytest.mark.parametrize("style", [lambda data: data, as_minknow])
def test_reads_come_in_the_order_of_the_library_however_they_are_indexed(reads, style):
    data = style(written([20] * reads)).getvalue()
    assert direct(data) == (library(data), True)
    assert len(library(data)) == reads


# Training in the same process leaves it flushing subnormal numbers to zero.
values = st.one_of(
    st.sampled_from(["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]).flatmap(
        lambda kind: st.integers(np.iinfo(kind).min, np.iinfo(kind).max).map(np.dtype(kind).type)
    ),
    st.floats(allow_subnormal=False),
    st.floats(width=32, allow_subnormal=False).map(np.float32),
    st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=40),
    st.binary(max_size=20).map(np.bytes_),
    st.sampled_from([b"12", b"12\0\0", b" 7 "]).map(lambda text: np.array(text, "S6")),
    st.sampled_from([0, 4, 9]).map(lambda number: np.array(number, REASONS)),
    st.integers(0, 99).map(lambda number: np.array([number])),
)
NAMES = "Raw/read_id Raw/start_time Raw/end_reason Raw/open_pore_level ./pore_type"
NAMES += " channel_id/channel_number tracking_id/sample_id context_tags/hostname"


@settings(max_examples=150)
@given(
    st.dictionaries(st.sampled_from(NAMES.split()), values),
    st.integers(1, 3000),
    st.integers(10, 4000),
    st.sampled_from([{}, {"compression": 1}, {"compression": 9, "shuffle": True}, VBZ, None]),
)
def test_usual_attributes_and_signals_are_read_as_the_library_reads_them(
    attributes, samples, chunk, storage
):
    signal = np.random.default_rng(samples).integers(-(1 << 15), 1 << 15, samples, np.int16)
    signal >>= chunk % 12
    with changing(data := written([1])) as file:
        (read,) = file.values()
        del read["Raw/Signal"]
        options = {} if storage is None else storage | {"chunks": (chunk,), "maxshape": (None,)}
        read.create_dataset("Raw/Signal", data=signal, **options)
        for path, value in attributes.items():
            group, name = path.split("/")
            read[group].attrs[name] = value
    assert direct(data.getvalue()) == (library(data.getvalue()), True)


def test_a_last_chunk_need_not_be_full(tmp_path):
    (read,) = noise_reads([500])
    for vbz in False, True:
        with changing(write_fast5(tmp_path / "a.fast5", [read], vbz=vbz)) as file:
            raw = file[f"read_{read.read_id}/Raw"]
            _, chunk = raw.pop("Signal").id.read_direct_chunk((0,))
            options = {"chunks": (9000,), "maxshape": (None,)} | (
                VBZ if vbz else {"compression": 1}
            )
            raw.create_dataset("Signal", (500,), "i2", **options).id.write_direct_chunk((0,), chunk)
        assert direct((tmp_path / "a.fast5").read_bytes()) == ([facts(read)], True)


def store(**options):
    def change(read):
        read.create_dataset("Raw/Signal", data=read.pop("Raw/Signal")[()], **options)

    return change


def link_softly(read):
    read.move("channel_id", "elsewhere")
    read["channel_id"] = h5py.SoftLink("elsewhere")


@pytest.mark.parametrize(
    "change",
    [
        store(dtype=">i2"),
        store(dtype="i4"),
        store(compression="lzf"),
        store(fletcher32=True),
        link_softly,
        lambda read: read["Raw"].attrs.create(
            "start_mux", read["Raw"].attrs["start_mux"], (), ">i4"
        ),
    ],
)
def test_the_library_takes_over_at_an_unusual_read(tmp_path, change):
    reads = sorted(noise_reads([90] * 5), key=lambda read: read.read_id)
    with changing(path := write_fast5(tmp_path / "a.fast5", reads)) as file:
        change(file[f"read_{reads[2].read_id}"])
    expected = list(map(facts, reads))
    assert direct(path.read_bytes()) == (expected[:2], False)
    assert list(map(facts, read_file(path))) == expected
    chosen = read_file(path, 1, lambda read_id: read_id != reads[0].read_id)
    assert list(map(facts, chosen)) == expected[2:]


def test_files_that_differ_only_in_their_run_do_not_share_it():
    (read,) = noise_reads([20])
    for sample in "aaaa", "bbbb":
        made = replace(read, run=replace(read.run, sample_id=sample))
        data = write_fast5(io.BytesIO(), [made])
        assert (
            direct(data.getvalue()) == direct(as_minknow(data).getvalue()) == ([facts(made)], True)
        )


@pytest.mark.parametrize(
    "make",
    [
        lambda: written([300], single=True),
        lambda: as_minknow(written([300] * 2, vbz=True)),
    ],
)
def test_a_damaged_byte_gives_no_read_that_the_library_would_not(make):
    """Where the library refuses a read, the undamaged one will do."""
    data, places = make().getvalue(), set()

    class Watched(io.BytesIO):
        def read(self, size):
            places.update(range(self.tell(), self.tell() + size))
            return super().read(size)

    reader = Reader(plain_hdf5.open_root(Watched(data), dict), "")
    whole, changed = [facts(reader.read(place)) for place in reader.places], 0
    rng = np.random.default_rng(0)
    for at in rng.choice(sorted(places), 3000):
        damaged = bytearray(data)
        damaged[at] ^= rng.choice([1 << rng.integers(8), rng.integers(1, 256)])
        reads, is_all = direct(bytes(damaged))
        if reads != (whole if is_all else whole[: len(reads)]):
            changed += 1
            assert reads == library(bytes(damaged))[: None if is_all else len(reads)], at
    assert changed > 50
