"""Rank pages by the links between them, from a file with the fields `source` and `target`.

python examples/pagerank.py examples/data/links.csv [ROUNDS]
"""

import sys

import gridbatch
from gridbatch import field

DAMPING = 0.85
path = sys.argv[1]
rounds = int(sys.argv[2]) if len(sys.argv) > 2 else 10

with gridbatch.sync.connect() as grid:
    # The links are the big table. Indexed once, they stay where they are in every round.
    edges = grid.read(path, types={"source": "string", "target": "string"}).distribute("source")
    links = edges.join(edges.aggregate({"fan_out": "count"}, by="source")).cache()
    sources = links.select("source").rename({"source": "page"})
    targets = links.select("target").rename({"target": "page"})
    pages = sources.union(targets).distinct().distribute("page").cache()
    num_pages = pages.count()

    ranks = pages.derive(rank=1 / num_pages)
    for _ in range(rounds):
        shares = links.join(ranks).derive(share=DAMPING * field("rank") / field("fan_out"))
        received = shares.aggregate({"received": ("share", "sum")}, by="target").cache()
        # What no link passed on, pages without links included, is shared among all.
        passed_on = received.aggregate({"total": ("received", "sum")}).first().total
        rank = field("received").fill_null(0.0) + (1 - passed_on) / num_pages
        ranks = pages.join(received, on="page", right_on="target", how="left")
        ranks = ranks.derive(rank=rank).select("page", "rank")

    ranks.sort(["rank", "page"], descending=[True, False]).write("-")
