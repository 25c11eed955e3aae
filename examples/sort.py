"""Sort a file of any size by some of its fields, and print it as CSV.

python examples/sort.py examples/data/clicks.csv user time
"""

import sys

import gridbatch

path, *fields = sys.argv[1:]

with gridbatch.sync.connect() as grid:
    # Each task sorts one range of the keys, and spills to disk what does not fit its memory.
    grid.read(path).sort(fields).write("-")
