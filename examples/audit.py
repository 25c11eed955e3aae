"""Audit a day of barcode scans against the manifest that announced the items.

    python examples/audit.py [NUMBER_OF_SCANS]

The functions here take records, which is easiest to read. `gridbatch demo` asks the same questions
with `batch=True`, which is faster: see gridbatch/cli/demo/audit.py.
"""

import asyncio
import json
import sys

import gridbatch
from gridbatch.cli.demo.mail import RULES, generate


def repeated(previous, scan):
    if previous.barcode == scan.barcode:
        return {"barcode": scan.barcode}


def scanned_later(first, second):
    if first.scan_id < second.scan_id:
        return {"barcode": second.barcode}


def stray(before, item, after):
    if before.container == after.container != item.container:
        return {"barcode": item.barcode}


def breaks_rule(item, rule):
    applies = item.service == rule.service and item.grams > rule.above_grams
    if applies and item.cents < rule.min_cents:
        return {"barcode": item.barcode}


async def audit(grid, number_of_scans):
    mail = generate(number_of_scans)  # Yours would come from grid.read("scans.csv").
    # Each table is shuffled once, here. With `save` for `cache`, the index would outlive this run.
    scans = await grid.from_arrow(mail.scans).distribute("barcode").cache()
    manifest = await grid.from_arrow(mail.manifest).distribute("barcode").cache()

    questions = {
        # 1. Equal barcodes now lie side by side, so neither way of finding them moves any.
        "scanned twice, by neighbor": scans.neighbor(2, repeated),
        "scanned twice, by join": scans.join(scans, scanned_later),
        # 2. Nor does a join of two tables that have the same index.
        "never scanned": manifest.join(scans, how="anti"),
        "not on the manifest": scans.join(manifest, how="anti"),
        # 3. A window over each station's scans, in time order. This one has to regroup them.
        "in the wrong container": scans.join(manifest).neighbor(
            3, stray, by="station", order_by="scanned_at"
        ),
        # 4. Every item meets every rule. Only the rules travel.
        "against a rule": scans.cartesian(grid.from_records(RULES), breaks_rule),
    }
    return {
        name: sorted([record.barcode async for record in table.records()])
        for name, table in questions.items()
    }


async def main(number_of_scans=20_000):
    async with gridbatch.connect() as grid:
        print(json.dumps(await audit(grid, number_of_scans), indent=2))


if __name__ == "__main__":
    asyncio.run(main(*map(int, sys.argv[1:])))
