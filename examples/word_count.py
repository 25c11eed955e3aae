"""Count the words in text files with MapReduce, and print the commonest first.

python examples/word_count.py examples/data/notes
"""

import re
import sys

import gridbatch


def words(record):
    for word in re.findall(r"\w+", record.line.lower()):
        yield word, 1


def total(word, counts):
    return sum(counts)


with gridbatch.sync.connect() as grid:
    lines = grid.read(sys.argv[1:], format="text")
    # The combiner adds up each task's counts first, so a word crosses the network once a task.
    counts = lines.mapreduce(words, total, combiner=total)
    for record in counts.sort(["value", "key"], descending=[True, False]).records():
        print(record.value, record.key)
