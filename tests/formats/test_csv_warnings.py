"""A file that may have been meant another way is read as documented, with a warning."""

import csv
import random
import re
from datetime import date, timedelta
from pathlib import Path

import pytest

from gridbatch import InputWarning
from gridbatch.formats.opening import open_source
from gridbatch.model.warnings import Notices
from tests.formats.reading import CUTS, WHOLE, drain, saved

HEADER = [{"header": True}, {"header": False}]
QUOTE = [{"quote": '"'}, {"quote": ""}]
FOOTER = [{"skip_footer": 0}, {"skip_footer": 1}]
NULLS = [{"nulls": []}, {"nulls": "\\N"}]
TITLE = [{"skip_rows": 0}, {"skip_rows": 1}]
AS_TEXT = [{"types": {"day": "string"}}]
DOUBTS = [
    ("501,2025-03-04,7.25\n502,2025-03-05,8.00", "line 1: .*header=", HEADER),
    ("Ann,2000\nBo,1500\n", "line 1: .*header=", HEADER),
    ("1,2,3\n4,5,6\n", "line 1: .*header=", HEADER),
    ("ann@example.com\nbo@example.com\n", "line 1: .*header=", HEADER),
    ("1\ta\\nb\t\\N\n", "line 1: .*dialect='postgres'", [{"dialect": "postgres"}]),
    ("Guests,,\nName,City,Tier\nAnn,Oslo,Gold\n", "line 1: .*skip_rows=0 or skip_rows=1", TITLE),
    ("Full name,,\nAnn,Oslo,Gold\nBo,Rome,Blue\n", "line 1: .*for a title", TITLE),
    ("Sales for March\nid\n1\n2\n", "line 1: .*for the header.*skip_rows=1", TITLE),
    ("# Our guests\nName\nAnn\n", "line 1: .*comment=", [{"comment": ""}, {"comment": "#"}]),
    ('id\tnote\n1\t"tall\n2\tshort\n3\t6 ft"', "line 2: .*3 lines.*quote=", QUOTE),
    ('a,b,c\r\nx,y,0\r\nx,",1\r\nz,",2\r\nw,v,3\r\n', "line 3: .*2 lines.*quote=", QUOTE),
    ("item,n\na,5\nb,10\nTotal,15", "line 4: .*skip_footer=1", FOOTER),
    ('a;b;n\nx;y;1.000,50\n;"Grand total:";1.000,50\n\n', "line 3: .*skip_footer=1", FOOTER),
    ("item,n\na,5\nb,10\n,15\n", "line 4: .*skip_footer=1", FOOTER),
    ("id\n1\n2\n(2 rows)\n", "line 4: .*skip_footer=1", FOOTER),
    ('id,city\n1, "Oslo"', "line 2: .*trim=", [{"trim": True}, {"trim": False}]),
    ("id, city\n1, Oslo\n", "line 2: .*trim=", [{"trim": True}, {"trim": False}]),
    ("id,mass\n,kg\n1,5\n2,6\n3,7\n", "line 2: .*units.*skip_rows=2", TITLE[:1]),
    ("n\n5.25\n(10.50)\n7-\n", "line 3: .*numeric type", [{"types": {"n": "float64"}}]),
    ("k;n\na;5,5\nb;1 234,5\n", "line 3: .*thousands=' '", [{"thousands": " "}]),
    ("code\nAAA\n\\N\n\\N", "line 3: field 'code'.*nulls=", NULLS),
    ("k,code\n,\na,1\nb,\\N\n" + "c,2\n" * 20 + "d,x\n", "line 4: field 'code'.*nulls=", NULLS),
    ("k,code\na,x\nb,NULL\n", "line 3: .*nulls='NULL'", NULLS),
    ("day\n31/01/2025\n01/02/2025", "line 2: .*give date_format='%d/%m/%Y';", AS_TEXT),
    (
        "day\nNA\n" + "1.2.2025\n" * 9 + "1.31.2025\n",
        "line 3: .*give date_format='%m.%d.%Y';",
        AS_TEXT,
    ),
    ("day\n01/02/25\n", "line 2: .*'%d/%m/%y' or date_format='%m/%d/%y'", AS_TEXT),
    (
        "day\n1/31/2025 9:05:00 PM\n",
        "line 2: .*'%m/%d/%Y %I:%M:%S %p'",
        [{"date_format": "%m/%d/%Y %I:%M:%S %p"}],
    ),
]


def warnings_of(path, cut=WHOLE, fields=None, **options):
    notices = Notices()
    with notices.collecting():
        drain(open_source(path, scratch_dir=Path("unused"), **options), *cut, fields)
    return [notice.message for notice in notices]


@pytest.mark.parametrize(("content", "message", "settlements"), DOUBTS)
def test_a_doubt_warns_once_until_its_option_is_given(tmp_path, content, message, settlements):
    saved(tmp_path / "1.csv", content)
    saved(tmp_path / "2.csv", content)
    for cut in CUTS[: 1 if settlements is FOOTER else None]:
        (warning,) = warnings_of(tmp_path, cut)
        assert re.search(f"1.csv, {message}", warning)
    for options in settlements:
        assert warnings_of(tmp_path, **options) == []


def test_a_backslash_that_escape_drops_warns(tmp_path):
    path = saved(tmp_path / "a.csv", 'a,b\n"\\"x\\\\y",z\n"say \\"hi\\"",C:\\temp\\new\n')
    (warning,) = warnings_of(path, escape="\\")
    assert re.search("line 3: .*dialect='spark'", warning)
    assert warnings_of(path, escape="\\", dialect="standard") == []
    assert warnings_of(path, dialect="spark") == []


def test_merged_rows_warn_even_if_no_field_is_read(tmp_path):
    path = saved(tmp_path / "a.csv", 'id,note\n1,"tall\n2,6 ft"\n')
    assert len(warnings_of(path, fields=[])) == 1


@pytest.mark.parametrize("types", [None, {"code": "string"}])
def test_a_warning_reaches_the_caller_once(grid, tmp_path, types):
    path = saved(tmp_path / "a.csv", "code\nAAA\n\\N\n\\N")
    with pytest.warns(InputWarning, match="line 3: .*nulls=") as caught:
        assert len(grid.read([path, path], types=types).collect()) == 6
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    "content",
    [
        "country,2019,2020\nNorway,5300,5400\n",
        "Country,2020\nNorway,5\n",
        "Region,2024-01,2024-02\nNorth,5,6\n",
        ",0,1\n0,5,6\n1,7,8\n",
        "store,1,2,3\nOslo,5,6,7\n",
        "# of items,name\n3,Ann\n",
        'id,address\n1,"12 Main St\nOslo, Norway"\n',
        'name,address\nAnn,"12 Main St\nOslo, Norway"\n',
        'id,text\n1,"she said, ""no"", twice"\n2,5" pipe\n',
        "brand,n\nShell,5\nBP,7\nTotal,9\n",
        "sex,n\nTotal,3\nM,1\nF,2\nTotal,9\n",
        "name,n\nAnn,1\nBo,2\n,7\n",
        "k,n\na,1\nb,\\N\nc,NULL\n",
        "country,path\nNA,C:\\New\nNone,NULLABLE\n",
        "phone,zip\n912 345 678,007\n(555) 123,1-\n",
        "Lost items\n\ncode\n1\n2\n",
        "x, y\n1, 2\n",
        "version\n1.2.10\n1.3.11\n",
        "day\n31/01/2025\n01/31/2025\n",
        "day\n31/01/2025\n" + "x\n" * 30,
    ],
)
def test_a_file_that_only_resembles_a_doubt_does_not_warn(tmp_path, content):
    assert warnings_of(saved(tmp_path / "a.csv", content)) == []


def test_the_flights_data_does_not_warn(flights_dir):
    for path in flights_dir.glob("*.csv"):
        assert warnings_of(path) == [], path


MAKERS = {
    "id": lambda rng: rng.randrange(10 ** rng.randrange(1, 9)),
    "Unit price": lambda rng: round(rng.uniform(-50, 5000), 2),
    "day": lambda rng: date(2020, 1, 1) + timedelta(rng.randrange(2000)),
    "Name": lambda rng: rng.choice(["Ann", "Bo Li", "O'Hara, Cy", "Zoë"]),
    "is_paid": lambda rng: rng.random() < 0.5,
    "SKU": lambda rng: f"{rng.choice('ABE')}{rng.randrange(999):03}",
    "email": lambda rng: f"user{rng.randrange(99)}@example.com",
    "note": lambda rng: rng.choice(["", 'a 5" pipe', "late, again", "1 Main St\nOslo, Norway"]),
}


def test_ordinary_files_do_not_warn(tmp_path):
    for seed in range(100):
        rng = random.Random(seed)
        names = rng.sample(list(MAKERS), rng.randint(1, len(MAKERS)))
        records = [[MAKERS[name](rng) for name in names] for _ in range(rng.choice([1, 3, 80]))]
        with open(tmp_path / "a.csv", "w", newline="", encoding="utf-8") as file:
            quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC])
            delimiter = rng.choice(",;\t|") if len(names) > 1 else ","
            csv.writer(file, delimiter=delimiter, quoting=quoting).writerows([names, *records])
        assert warnings_of(tmp_path / "a.csv") == [], seed
