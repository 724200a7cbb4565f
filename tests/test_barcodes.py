"""Kits, custom barcodes, sample sheets and lists of read ids."""

import uuid
from dataclasses import replace

import numpy as np
import pytest

from libraries import LEADER, barcoded, called, miscall, pooled_library, random_bases
from porecall.errors import UsageError
from porecall.readers.sequence_files import reverse_complement
from porecall.reads import NO_RUN, UNCLASSIFIED
from porecall.steps.barcodes import Barcoder
from porecall.steps.id_list import read_id_list
from porecall.steps.kits import BARCODE_KITS, barcodes_of
from porecall.steps.trimming import Trimmer
from signal_files import RUN

INSERT = random_bases(np.random.default_rng(1), 400)
KIT = "SQK-NBD114-24"
NATIVE, NATIVE_BARCODES = barcodes_of(KIT)
ONE, TWO, THREE = (barcode.sequence for barcode in NATIVE_BARCODES[:3])


def records(sequences, kit=KIT, fasta=None, both_ends=False, sheet=None, trim=True, phred=20):
    trimmer = Trimmer(Barcoder(kit, fasta, both_ends, sheet), trim, kit)
    outcomes = [called(each, "", qualities=[phred] * len(each)) for each in sequences]
    return [outcome.records[0] for outcome in trimmer(outcomes)]


def names(*arguments, **options):
    return [record.barcode.name for record in records(*arguments, **options)]


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (path := tmp_path / "input.txt").write_bytes(text.encode() if type(text) is str else text)
        return path

    return save


@pytest.mark.parametrize("kit", BARCODE_KITS)
def test_every_barcode_of_every_kit_is_found_and_cut_off(kit):
    design, barcodes = barcodes_of(kit)
    found = records([barcoded(INSERT, design, b.sequence, b.sequence) for b in barcodes], kit)
    assert [record.barcode for record in found] == barcodes
    assert {record.call.bases for record in found} == {INSERT}


@pytest.mark.parametrize("kit", BARCODE_KITS)
@pytest.mark.parametrize("recorded", ["the kit", "", "SQK-LSK114"])
def test_reads_that_were_trimmed_with_no_kit_name_can_still_be_sorted(kit, recorded):
    design, barcodes = barcodes_of(kit)
    reads = [barcoded(INSERT, design, b.sequence, b.sequence) for b in barcodes[::5]]
    outcomes = [called(read, kit if recorded == "the kit" else recorded) for read in reads]
    trimmed = [outcome.calls[0].bases for outcome in Trimmer(None, True, None)(outcomes)]
    assert all(len(after) < len(before) for before, after in zip(reads, trimmed, strict=True))
    assert [record.barcode for record in records(trimmed, kit)] == barcodes[::5]


def test_the_kits_differ_where_their_makers_say():
    def sequence(kit, name):
        return next(each.sequence for each in barcodes_of(kit)[1] if each.name == name)

    assert sequence("SQK-RBK004", "barcode01") == "AAGAAAGTTGTCGGTGTCTTTGTG"
    assert sequence("EXP-NBD104", "barcode01") == "CACAAAGACACCGACAACTTTCTT"
    assert sequence("sqk_rbk110.96", "barcode26") != sequence("EXP-PBC096", "barcode26")
    assert barcodes_of("EXP-NBD114")[1][0].name == "barcode13"
    assert len(barcodes_of("EXP-NBD104 EXP-NBD114")[1]) == 24


@pytest.mark.parametrize("kit", ["SQK-NBD114-96", "SQK-RBK114-96"])
@pytest.mark.parametrize(("error_rate", "assigned"), [(0.05, 0.95), (0.1, 0.85)])
def test_miscalled_barcodes_are_mostly_assigned_and_hardly_ever_wrongly(kit, error_rate, assigned):
    truth, sequences = zip(*pooled_library(kit, 2000, 100, error_rate), strict=True)
    found = names(sequences, kit, phred=round(-10 * np.log10(error_rate)))
    given = [pair for pair in zip(found, truth, strict=True) if "bar" in pair[0]]
    assert sum(a == b for a, b in given) >= assigned * 1600
    assert sum(a != b for a, b in given) <= 1


def test_one_end_is_enough_unless_both_are_asked_for_and_ends_must_agree():
    ends = (ONE, ONE), (ONE, None), (None, ONE), (ONE, TWO), (None, None)
    sequences = [barcoded(INSERT, NATIVE, *each) for each in ends]
    assert names(sequences) == ["barcode01"] * 3 + ["unclassified"] * 2
    assert names(sequences, both_ends=True) == ["barcode01"] + ["unclassified"] * 4


def test_a_poor_barcode_counts_only_if_the_other_end_agrees_or_the_whole_call_is_poor():
    poor = "".join("G" if place in (1, 3, 5, 8, 10) else base for place, base in enumerate(ONE))
    sequences = [barcoded(INSERT, NATIVE, poor, rear) for rear in (None, poor)]
    assert names(sequences) == ["unclassified", "barcode01"]
    assert names(sequences, phred=10) == ["barcode01"] * 2


@pytest.mark.parametrize("kit", [KIT, "SQK-RBK114-24"])
def test_two_molecules_left_joined_belong_to_no_sample(kit):
    design, (one, two, *_) = barcodes_of(kit)
    joined = barcoded(INSERT, design, one.sequence) + barcoded(INSERT, design, two.sequence)
    assert names([joined], kit) == ["unclassified"]


def test_without_trimming_a_read_keeps_its_barcode_in_its_bases():
    (record,) = records([sequence := barcoded(INSERT, NATIVE, TWO, TWO)], trim=False)
    assert (record.barcode.name, record.call.bases) == ("barcode02", sequence)


@pytest.mark.parametrize(
    ("kit", "flanks", "length"),
    [(None, ("", ""), 24), (None, ("CATACGAGAT", "GTGACTGGAG"), 12), (KIT, ("", ""), 16)],
)
def test_custom_barcodes_are_found_at_either_end(saved, kit, flanks, length):
    rng = np.random.default_rng(3)
    own = {f"well_{n}": random_bases(rng, length).join(flanks) for n in range(20)}
    fasta = saved("".join(f">{name} note\r\n{bases.lower()}\r\n" for name, bases in own.items()))
    sequences = [
        barcoded(INSERT, NATIVE, bases) if kit else LEADER + bases + INSERT
        for bases in own.values()
    ]
    assert {record.call.bases for record in records(sequences, kit, fasta)} == {INSERT}
    turned = [reverse_complement(miscall(rng, each, 0.02)) for each in sequences]
    assert names([*sequences, *turned, INSERT], kit, fasta) == [*own, *own, "unclassified"]


@pytest.mark.parametrize(
    ("fasta", "fault"),
    [
        ("", "must hold 1 to"),
        (f">a\n{ONE}\n>A\n{TWO}\n", "two barcodes are named A"),
        (f">a\n{ONE}\n>b\n{ONE}\n", "a and b have the same sequence"),
        (f">a\n{ONE}\n>b\n{TWO}A\n", "same length"),
        (f">../a\n{ONE}\n", "letters, digits"),
        (f">a\n{ONE}N{TWO}\n", "of A, C, G and T"),
        (">a\nACGTTGCA\n>b\nTTGACCAG\n", "turn up by chance"),
    ],
)
def test_unusable_custom_barcodes_are_refused(saved, fasta, fault):
    with pytest.raises(UsageError, match=fault):
        Barcoder(None, saved(fasta), False, None)


@pytest.mark.parametrize(
    ("kit", "both_ends", "fault"),
    [
        ("SQK-NBD114-69", False, "nearest are .*SQK-NBD114-96"),
        ("rbk114", False, "nearest are SQK-RBK114-24, SQK-RBK114-96$"),
        ("", False, "the kits are .*EXP-NBD104"),
        ("EXP-NBD104 SQK-RBK004", False, "together"),
        ("SQK-RBK004", True, "one end only"),
        (None, True, "give --kit-name"),
    ],
)
def test_mistakes_with_kits_are_refused(kit, both_ends, fault):
    with pytest.raises(UsageError, match=fault):
        Barcoder(kit, None, both_ends, None)


SHEET = f"""flow_cell_id,experiment_id,kit,barcode,alias
FAX00001,experiment_1,{KIT},barcode01,liver
FAX00001,experiment_1,{KIT},barcode02,Lung-2
"""


def aliases(sheet, run=RUN):
    return {each.name: each.alias for each in Barcoder(None, None, False, sheet).choices(run)}


@pytest.mark.parametrize(
    "sheet",
    [
        SHEET,
        "\ufeff" + SHEET.replace(",", ";").replace("\n", "\r\n") + ";;;;\r\n",
        SHEET.replace(",", "\t").encode("utf-16"),
        SHEET.replace(",", "   ").replace("\n", "\r"),
        "Barcode sheet\n\n" + SHEET.replace(",", " , ").replace("\n", "\n\n# a note\n"),
        SHEET.replace("flow_cell_id", "Flow Cell ID")
        .replace("FAX", "fax")
        .replace(KIT, KIT.lower()),
        SHEET.replace("barcode01", "NB01").replace("barcode02", "2"),
        SHEET.replace("liver", '"liver"').replace("alias", "alias,note").encode() + b",,,,,caf\xe9",
        SHEET.replace(f"FAX00001,experiment_1,{KIT},barcode02", ",,,barcode02"),
        SHEET + SHEET,
        SHEET + f"FAX00002,experiment_1,{KIT},barcode03,liver\n",
    ],
)
def test_a_sample_sheet_means_the_same_however_it_is_saved(saved, sheet):
    assert aliases(saved(sheet)) == {"barcode01": "liver", "barcode02": "Lung-2"}


@pytest.mark.parametrize("separator", [", ", "\t", ";"])
def test_other_columns_may_have_names_like_ours(saved, separator):
    rows = ("Sample name", "Barcode", "Kit used", "Sample alias"), ("x", "barcode01", KIT, "a")
    sheet = saved("barcode kit list\n" + "\n".join(map(separator.join, rows)))
    assert [one.name for one in Barcoder(KIT, None, False, sheet).choices(RUN)] == ["barcode01"]


def test_only_the_sheets_barcodes_are_given(saved):
    found = records([barcoded(INSERT, NATIVE, each) for each in (ONE, THREE)], sheet=saved(SHEET))
    assert [record.barcode.alias for record in found] == ["liver", ""]
    assert found[1].barcode is UNCLASSIFIED
    assert THREE in found[1].call.bases


def test_aliases_go_only_to_the_run_that_they_are_for(saved, caplog):
    assert aliases(saved(SHEET), NO_RUN)["barcode01"] == "liver"
    other = aliases(saved(SHEET), replace(RUN, flow_cell_id="FAX00009"))
    assert (len(other), set(other.values())) == (24, {""})
    assert "no row fits" in caplog.text
    two_cells = saved(SHEET + f"FAX00002,experiment_1,{KIT},barcode01,heart\n")
    assert aliases(two_cells, replace(RUN, flow_cell_id="FAX00002")) == {"barcode01": "heart"}
    assert set(aliases(two_cells, NO_RUN).values()) == {""}


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("Lung-2", "liver", "line 3: barcode01 and barcode02 both"),
        ("Lung-2", "LIVER", "both have the alias"),
        ("Lung-2", "../x", "letters, digits"),
        ("Lung-2", "my lung", "letters, digits"),
        ("Lung-2", "Nul", "Windows"),
        ("Lung-2", "Unclassified", "no barcode"),
        ("Lung-2", "Barcode77", "another barcode"),
        ("barcode02", "barcode01", "listed twice"),
        ("barcode02", "barcode25", "not one of the barcodes"),
        ("barcode02", "", "not one of the barcodes"),
        ("liver", '"liver', "quotation mark"),
        ("barcode,", "well,", "no column named barcode"),
        ("kit,", "alias,", "two columns"),
        ("flow", "PK\3\4\0", "not plain text"),
    ],
)
def test_a_faulty_sample_sheet_is_refused(saved, old, new, fault):
    with pytest.raises(UsageError, match=fault):
        aliases(saved(SHEET.replace(old, new)))


A, B = (str(uuid.uuid5(uuid.NAMESPACE_OID, name)) for name in "ab")


@pytest.mark.parametrize(
    "text",
    [
        f"{A}\n{B}",
        f"\ufeff {A.upper()} \r\n\r\n{B}\r\n{A}\r\n",
        f"{A}\n{B}\n".encode("utf-16"),
        f'My reads\n"{A}",\n"{B}",\n',
        f"{A}, {B}",
        f"@{A} runid=1 ch=2\n>{B}\n",
        f"Read ID\n{A}\n{B}\n",
        f"filename\tread_id\trun_id\nx.pod5\t{A}\t{uuid.UUID(int=1)}\nx.pod5\t{B}\t\n",
        f"read_id;parent_read_id\n{A};{B}\n",
    ],
)
def test_a_list_of_ids_means_the_same_however_it_is_saved(saved, text):
    assert read_id_list(saved(text)) == {A, B}


def test_ids_need_not_be_uuids(saved):
    assert read_id_list(saved("SRR1.1 length=5\nSRR1.2\n")) == {"srr1.1", "srr1.2"}


@pytest.mark.parametrize(
    ("text", "fault"),
    [("\n", "no read ids"), (f"{A}\n{B[:-1]}\n", "line 2"), (b"\x1f\x8b\0", "text")],
)
def test_a_faulty_list_of_ids_is_refused(saved, text, fault):
    with pytest.raises(UsageError, match=fault):
        read_id_list(saved(text))
