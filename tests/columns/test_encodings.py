from decimal import Decimal

import pyarrow as pa

from gridbatch.columns.encodings import cheaper_type, decoded_batch


def test_cheaper_forms_decode_to_the_logical_types():
    prices = [Decimal("-9999999999999999.99"), None, Decimal("0.01")]
    batch = pa.record_batch(
        {
            "text": ["a", None, "a"],
            "price": pa.array(prices, pa.decimal128(18, 2)),
            "short by nature": pa.array(prices, pa.decimal64(18, 2)),
            "long": pa.array(prices, pa.decimal128(19, 2)),
        }
    )
    cheap = batch.cast(pa.schema((f.name, cheaper_type(f.type)) for f in batch.schema))
    assert cheap.schema.types[:2] == [pa.dictionary(pa.int32(), pa.string()), pa.decimal64(18, 2)]
    assert decoded_batch(cheap.slice(1), batch.schema).equals(batch.slice(1))
    assert decoded_batch(batch, batch.schema) is batch
