"""Which lines of text are rows, in the first rows and in the bulk that pandas parses."""

import io
import warnings
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mtlmnn._cli.tables import text_and_sheets
from mtlmnn._cli.tables.base import InputError, InputWarning

HEADER = "y,a,b,c\n"
ROWS = [f"{'pq'[n % 2]},{n % 7}.5,{n % 11}.25,{n % 3}\n" for n in range(260)]
TABLE = pd.read_csv(io.StringIO(HEADER + "".join(ROWS)), dtype={"c": float})
NOT_DATA = [
    HEADER,
    "\ufeffY,A,B,C\n",
    "# a comment, with, a comma\n",
    "#p,1.5,2.5,3\n",
    "---,---,---,---\n",
    "-----+-----\n",
    "Source: our survey,,,\n",
    "(260 rows)\n",
    "END,,,\n",
    "kind,cm,kg,count\n",
    "Total,900.5,1300,260\n",
    "p total,900.5,,\n",
]


@pytest.mark.parametrize("missing", ["error", "median"])
@pytest.mark.parametrize("place", [0, 100, 230, 260])
@pytest.mark.parametrize("line", NOT_DATA)
def test_a_line_that_is_not_data_is_skipped_aloud(saved, table_of, line, place, missing):
    with pytest.warns(InputWarning, match=rf"1 row\(s\) are not data.*row {place + 2},"):
        found = table_of(saved("".join([HEADER, *ROWS[:place], line, *ROWS[place:]])), missing=missing)
    assert found.X.equals(TABLE[["a", "b", "c"]]) and found.y.tolist() == TABLE["y"].tolist()


@pytest.mark.filterwarnings("ignore:.*have gaps")
@pytest.mark.parametrize(
    "lines",
    [
        "p,,,\n",
        "p,ND,1,ND\n",
        "new,ND,ND,ND\n",
        "new,NA,NA,NA\n",
        "average,1,2,3\n" * 2,
    ],
)
@pytest.mark.parametrize("place", [100, 260])
def test_an_odd_row_of_data_stays(saved, table_of, lines, place):
    found = table_of(saved("".join([HEADER, *ROWS[:place], lines, *ROWS[place:]])), missing="median")
    assert len(found.y) == 260 + lines.count("\n")


@pytest.mark.parametrize("cell", ["<1", "$1", "3kg", "5%"])
def test_an_amount_with_a_sign_or_a_unit_is_no_gap(saved, table_of, cell):
    path = saved("".join([HEADER, *ROWS, f"p,1,{cell},3\n"]))
    with pytest.raises(InputError, match=r"row 262, .*not a finite number.*--na-values"):
        table_of(path, missing="median")
    with pytest.warns(InputWarning, match="1 row.*dropped"):
        assert len(table_of(path, missing="drop", options={"na_values": [cell]}).y) == 260


def report(word, how, size):
    """Three classes, each with a line that sums it up."""
    numbers = np.random.default_rng(0).uniform(1, 9, (3, size, 2)).round(1)
    lines = ["y,a,b"]
    for name, rows in zip("pqr", numbers, strict=True):
        lines += [f"{name},{a},{b}" for a, b in rows] + ["{},{:.1f},{:.1f}".format(word, *how(rows, axis=0))]
    return "\n".join(lines)


@pytest.mark.parametrize("size", [3, 150])
@pytest.mark.parametrize("word", ["Subtotal", "sub-total:", "Zwischensumme"])
def test_subtotals_are_no_rows(saved, table_of, word, size):
    with pytest.warns(InputWarning, match=r"3 row\(s\) are not data"):
        assert table_of(saved(report(word, np.sum, size))).y.tolist() == np.repeat([*"pqr"], size).tolist()


@pytest.mark.parametrize(("word", "how"), [("Total", np.sum), ("Sum", np.sum), ("Average", np.mean)])
def test_other_lines_that_sum_up_are_refused_but_a_class_may_have_their_name(saved, table_of, word, how):
    path = saved(report(word, how, 3))
    with pytest.raises(InputError, match=f"'{word}' in 3 row.*seem to be totals"):
        table_of(path)
    assert word in table_of(path, options={"as_typed": True}).y
    assert word in table_of(saved(report(word, np.min, 3))).y


def test_a_hash_may_start_a_value(saved, table_of):
    assert set(table_of(saved(HEADER + "".join(f"# {row}" for row in ROWS))).y) == {"# p", "# q"}
    with pytest.raises(InputError, match="row 3, column 'a' is '#DIV/0!'"):
        table_of(saved("a,y\n1,p\n#DIV/0!,q\n2,q\n"))


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("p,1,2\n", "row 252 has 3 cell"),
        ("p,1,2,3,4\n", "row 252 has 5 cell"),
        ('"p,1,2,3\n', "row 252.*quotation"),
        ("p,1,x,3\n", "row 252, column 'b' is 'x'"),
        ("p,1,2\x003,3\n", "row 252"),
        ("p,1,NA,3\n", "row 252, column 'b' is"),
        ('"p\nq",1,2,3\n\np,1,,3\n', "row 255, column 'b' is empty"),
    ],
)
@pytest.mark.parametrize("chunk_cells", [4, 10_000])
def test_a_fault_in_the_bulk_is_located(saved, table_of, monkeypatch, line, cause, chunk_cells):
    monkeypatch.setattr("mtlmnn._utils.arrays.BATCH_VALUES", 2 * chunk_cells)
    with pytest.raises(InputError, match=cause):
        table_of(saved("".join([HEADER, *ROWS[:250], line, *ROWS[250:]])), missing="error")


@pytest.mark.parametrize(
    ("sep", "decimal", "end"), [(",", ".", "\n"), (";", ",", "\r\n"), ("\t", ".", "\n"), (" ", ".", "\n")]
)
def test_pandas_parses_the_bulk_exactly(saved, table_of, sep, decimal, end):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        random.normal(size=(400, 2)) * 10.0 ** random.integers(-9, 9, (400, 2)), columns=list("ab")
    )
    frame["y"] = ["007", "1.50"] * 200
    path = saved(frame.to_csv(index=False, sep=sep, decimal=decimal, lineterminator=end))
    with mock.patch.object(
        text_and_sheets, "_split_into_rows", wraps=text_and_sheets._split_into_rows
    ) as slow:
        found = table_of(path, options={"decimal": decimal})
    assert slow.call_count == 1
    assert found.X.equals(frame[["a", "b"]]) and found.y.tolist() == frame["y"].tolist()


CELLS = [
    "1",
    "2.5",
    " 3",
    '"4"',
    "",
    "?",
    "NA",
    "x",
    "p",
    "1e3",
    "1_0",
    "inf",
    '"a,b"',
    '"a\nb"',
    '5" x',
    "# y",
]


@settings(max_examples=80, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(
    rows=st.lists(st.lists(st.sampled_from(CELLS), min_size=4, max_size=4), min_size=1, max_size=4),
    width=st.sampled_from([4, 4, 4, 4, 0, 3]),
    sep=st.sampled_from(",\t "),
    chunk_cells=st.sampled_from([8, 10_000]),
)
def test_pandas_and_the_csv_module_agree(saved, table_of, rows, width, sep, chunk_cells):
    tail = [*map(sep.join, rows[:-1]), sep.join(rows[-1][:width]), ""]
    path = saved("".join([HEADER, *ROWS[:205]]).replace(",", sep) + "\n".join(tail))

    def outcome():
        with warnings.catch_warnings(), mock.patch("mtlmnn._utils.arrays.BATCH_VALUES", 2 * chunk_cells):
            warnings.simplefilter("ignore", InputWarning)
            try:
                found = table_of(path, missing="median")
            except InputError as error:
                return str(error)
        return found.X.to_csv(), found.y.tolist()

    fast = outcome()
    with mock.patch.object(text_and_sheets, "_parse_block", return_value=None):
        assert fast == outcome()


@pytest.mark.parametrize(
    ("cells", "sep"),
    [
        (['"1,322.5"', '"2,000"', "7.5"], ","),
        (["1.322,5", "2.000", "7,5"], ";"),
        (["1\u00a0322,5", "2\u202f000", "7,5"], ";"),
        (["1'322.5", "2'000", "7.5"], ";"),
    ],
)
def test_thousands_are_read_where_the_file_leaves_no_doubt(saved, table_of, cells, sep):
    path = saved(f"a{sep}y\n" + "".join(f"{cell}{sep}p\n" for cell in cells))
    assert table_of(path).X["a"].tolist() == [1322.5, 2000, 7.5]


def test_thousands_in_doubt_are_named(saved, table_of):
    with pytest.raises(InputError, match=r"row 3.*--decimal \. if ',' groups thousands"):
        table_of(saved('a,y\n7.5,p\n"2,000",q\n'), missing="drop")
    with pytest.raises(InputError, match=r"row 302.*thousands"):
        table_of(saved("a;y\n" + "1;p\n" * 300 + "2.000;q\n"))


def test_a_long_cell(saved, table_of):
    assert len(table_of(saved(f"a,note,y\n1,{'x' * 140_000},p\n2,n,q\n"), ignore=["note"]).y) == 2


@pytest.mark.parametrize(
    "start", [",a,b,y", '"","a","b","y"', "Unnamed: 0,a,b,y", "a,b,y", "# by hand\na,b,y"]
)
@pytest.mark.parametrize("index", ["{}", "car{}"])
def test_a_stored_index_is_no_feature(saved, table_of, start, index):
    path = saved(f"{start}\n" + "".join(f"{index.format(n * 7 % 9)},{n}.5,1.5,p\n" for n in range(9)))
    with pytest.warns(InputWarning, match="left out"):
        assert list(table_of(path).X) == ["a", "b"]


def test_a_first_column_of_amounts_stays_without_a_name(saved, table_of):
    assert list(table_of(saved(",a,y\n" + "".join(f"{n}.5,1.5,p\n" for n in range(9)))).X) == ["column1", "a"]


@pytest.mark.parametrize("options", [{}, {"skip_rows": 1}, {"skip_rows": 1, "header": True}])
def test_a_header_that_lacks_a_name_is_blamed(saved, table_of, options):
    with pytest.raises(InputError, match=r"row 2 has one cell fewer.*header"):
        table_of(saved("; by hand\na,b,c\n" + "".join(ROWS)), labels=["1"], options=options)


@pytest.mark.parametrize(
    "line", ["y,hue,shape\n", "Source: our survey,,\n", "---,---,---\n", "# a,b,c\n", ",,\n# a\n"]
)
@pytest.mark.parametrize("place", [50, 120])
def test_a_table_of_words_skips_them_too(saved, table_of, line, place):
    pair = "p,red,round\nq,blue,long\n"
    with pytest.warns(InputWarning, match=r"1 row\(s\) are not data"):
        found = table_of(saved("y,hue,shape\n" + pair * place + line + pair * 9), categorical=["2-3"])
    assert found.y.tolist() == ["p", "q"] * (place + 9)


@pytest.mark.parametrize("cell", ["(3.5)", "3.5-"])
def test_an_accountant_s_negative_is_no_gap(saved, table_of, cell):
    with pytest.raises(InputError, match=r"row 3, column 'a'.*minus sign"):
        table_of(saved(f"a,y\n1.5,p\n{cell},q\n2.5,q\n"), missing="median")


def test_a_comma_in_a_label_raises_no_doubt(saved, table_of):
    assert table_of(saved('a,y\n1,"1,234"\n2,"2,345"\n')).y.tolist() == ["1,234", "2,345"]
