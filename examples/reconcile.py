"""Compare the invoices in a database with a spreadsheet, and keep the differences in Delta.

    python examples/reconcile.py postgresql://ann@localhost/shop statement.xlsx differences

Both sides have `invoice`, `amount` and `due`. Each run is a new version of the Delta table.
It needs `pip install 'gridbatch[postgres,excel,delta]'`.
"""

import sys

import gridbatch

database, spreadsheet, differences = sys.argv[1:]

with gridbatch.sync.connect() as grid:
    ours = grid.read_database(database, "SELECT invoice, amount, due FROM invoices")
    # A column of `0042` stays text by itself, but one of `1042` would be taken for numbers.
    theirs = grid.read(spreadsheet, types={"invoice": "string"}).select("invoice", "amount", "due")
    ours.diff(theirs, on="invoice").write(differences, format="delta", mode="replace")
    grid.read(differences).aggregate({"invoices": "count"}, by="_change").sort("_change").write("-")
