"""Print the lines that match a regular expression, each after its file's name.

python examples/grep.py 'belt|scanner' examples/data/notes
"""

import sys

import gridbatch

pattern, *paths = sys.argv[1:]

with gridbatch.sync.connect() as grid:
    lines = grid.read(paths, format="text", file_field="file")
    # An expression runs in Arrow, a batch at a time, so no line becomes a Python object.
    matches = gridbatch.field("line").call("match_substring_regex", pattern=pattern)
    for record in lines.filter(matches).records():
        print(f"{record.file}:{record.line}")
