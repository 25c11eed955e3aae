"""For each word, list the files that it occurs in, as JSON Lines.

python examples/inverted_index.py examples/data/notes
"""

import re
import sys

import gridbatch


def postings(record):
    for word in re.findall(r"\w+", record.line.lower()):
        yield {"word": word, "file": record.file}


def posting_list(word, records):
    return {"word": word, "files": sorted({record.file for record in records})}


with gridbatch.sync.connect() as grid:
    lines = grid.read(sys.argv[1:], format="text", file_field="file")
    lines.map(postings).group("word", posting_list).sort("word").write("-", format="jsonl")
