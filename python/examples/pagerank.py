"""PageRank, until it converges: `pagerank.py LINKS WORK OUTPUT`. The CSV has the columns `page` and `target`.

Every page must have a link. Each round is kept in WORK, so a second run repeats none.
"""

import itertools
import sys

import mr


def shares(page):
    yield {"page": page["page"], "rank": 0.15, "old": page["rank"]}
    for target in page["targets"]:
        yield {"page": target, "rank": 0.85 * page["rank"] / len(page["targets"]), "old": 0}


by_page = mr.read_csv(sys.argv[1]).group_by("page")
links = by_page.map(lambda page, links: {"page": page, "targets": [link["target"] for link in links]})
ranks = links.map(lambda page: {"page": page["page"], "rank": 1.0})
for round in itertools.count():
    ranks = links.join(ranks, on="page").flat_map(shares).group_by("page")
    ranks = ranks.agg(rank=mr.sum("rank"), old=mr.sum("old")).checkpoint(f"{sys.argv[2]}/{round}")
    if not ranks.filter(lambda page: abs(page["rank"] - page["old"]) > 0.01).take(1):
        break
ranks.sort("rank", descending=True).map(lambda page: (page["page"], page["rank"])).write_text(sys.argv[3])
