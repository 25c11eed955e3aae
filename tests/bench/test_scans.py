import io

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pytest

from bench import scans

NUM_RECORDS = scans.BATCH_RECORDS + 23_456


def table(batches):
    return pa.Table.from_batches(batches)


@pytest.mark.parametrize("key_kind", scans.KEY_KINDS)
def test_the_known_answers_are_true_of_the_records(key_kind):
    scanned = table(scans.scan_batches(NUM_RECORDS, key_kind, seed=3))
    manifest = table(scans.manifest_batches(NUM_RECORDS, key_kind, seed=3))
    counts = scanned["barcode"].value_counts().field("counts").to_pylist()
    assert counts.count(2) == scans.count_repeats(NUM_RECORDS) == 123
    assert max(counts) == 2
    assert len(manifest["barcode"].unique()) == len(manifest) == NUM_RECORDS
    pairs = scanned.join(manifest, "barcode", join_type="inner")
    assert len(pairs) == NUM_RECORDS
    num_misplaced = pc.sum(pc.not_equal(pairs["container"], pairs["expected_container"])).as_py()
    assert num_misplaced == scans.count_misplaced(NUM_RECORDS, seed=3)
    assert num_misplaced == pytest.approx(NUM_RECORDS / 100, rel=0.15)


def test_a_scan_has_the_stated_size_and_a_barcode_of_twenty_digits():
    scanned, text = table(scans.scan_batches(10_000)), io.BytesIO()
    pyarrow.csv.write_csv(scanned, text, pyarrow.csv.WriteOptions(quoting_style="none"))
    assert text.tell() / len(scanned) == pytest.approx(scans.CSV_LINE_BYTES, abs=1)
    barcodes = scanned["barcode"].to_pylist()
    assert all(len(barcode) == 20 and barcode.isdigit() for barcode in barcodes)
    assert any(barcode.startswith("0") for barcode in barcodes)
    assert barcodes != sorted(barcodes)


def test_the_seed_decides_the_records():
    first, again, other = (table(scans.scan_batches(100, seed=seed)) for seed in (1, 1, 2))
    assert first == again
    assert first["barcode"] != other["barcode"]
