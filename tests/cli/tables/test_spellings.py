"""Labels, tasks and categories: which spellings are one value, which are gaps, and which are refused."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mtlmnn._cli.tables.base import InputError, InputWarning
from mtlmnn._utils.text import ValueIndex


@pytest.fixture
def read(saved, table_of):
    """Returns one column, from a file for each list of its cells."""

    def read(part, *files, **keywords):
        texts = ("a,v,y\n" + "".join(f"0.5,{cell},p\n" for cell in cells) for cells in files)
        paths = [saved(text, f"{number}.csv") for number, text in enumerate(texts)]
        choices = {
            "label": {"labels": ["v"], "ignore": ["y"]},
            "task": {"task": "v"},
            "category": {"categorical": ["v"]},
        }
        table = table_of(*paths, **choices[part], **keywords)
        return list(table.y if part == "label" else table.task if part == "task" else table.X["v"])

    return read


each_part = pytest.mark.parametrize("part", ["label", "task", "category"])


@each_part
@pytest.mark.parametrize(
    "pair", [("1", "1.0"), ("1", "+1"), ("2.5", "2.50"), ("100", "1e+02"), ("True", "TRUE")]
)
def test_two_spellings_of_one_value_are_one(read, part, pair):
    for files in ([pair * 2], [[pair[0]] * 2, [pair[1]] * 2]):
        assert list(map(str, read(part, *files))) == [pair[0]] * 4
    assert read(part, pair, options={"as_typed": True}) == list(pair)


def test_leading_zeros_count_only_within_a_file(read):
    assert read("task", ["007", "8"], ["7"]) == [7, 8, 7]
    with pytest.raises(InputError, match=r"'7' in 1 row.* and '007' in 1 row.*--as-typed"):
        read("task", ["007", "7"])


@settings(derandomize=True, deadline=None)
@given(st.integers(-(10**30), 10**30), st.sampled_from(["{}", "{}.0", "{}.000", "{:+}", "{}e+00"]))
def test_a_number_matches_itself_in_any_spelling_and_no_other(number, form):
    known = [str(number + step) for step in (-1, 0, 1)]
    assert ValueIndex(known).find(np.array([form.format(number)], object)).tolist() == [1]


@each_part
@pytest.mark.parametrize(
    "slip", ["GÄRD END", "Gärd\u00a0End", "Gard End", "Gärd-End", "Gärd End.", "Gärd\u200b End"]
)
def test_a_stray_spelling_is_refused(read, part, slip):
    with pytest.raises(InputError, match=r"'Gärd End' in 9 row.* in 2 row.*spell them alike"):
        read(part, ["Gärd End"] * 9 + [slip] * 2)


@pytest.mark.parametrize("pair", [("hid", "hId"), ("A+", "A-"), ("-1", "1"), ("1.5", "15"), ("1E1", "10")])
def test_classes_that_only_look_alike_stay_two(read, pair):
    assert len(set(read("label", pair * 5))) == 2


def test_letter_case_does_not_part_tasks_or_files(read):
    with pytest.raises(InputError, match="spell them alike"):
        read("task", ["north", "North"] * 5)
    with pytest.raises(InputError, match="spell them alike"):
        read("label", ["yes"] * 5, ["Yes"] * 5)


@pytest.mark.parametrize("part", ["label", "task"])
@pytest.mark.parametrize("gap", ["NA", "NULL", "nan", "#N/A"])
def test_a_bare_word_for_a_gap_is_missing_however_common(read, part, gap):
    cells = ["p", "q", gap] * 100
    with pytest.raises(InputError, match=f"row 4, column 'v' is '{gap}', which marks a missing value"):
        read(part, cells)
    with pytest.warns(InputWarning, match="100 row.*dropped"):
        assert read(part, cells, missing="drop") == ["p", "q"] * 100
    assert read(part, cells, options={"as_typed": True}) == cells


def test_a_quoted_na_is_a_value_even_beside_a_bare_one(read):
    with pytest.warns(InputWarning, match="100 row.*dropped"):
        assert read("task", ['"EU"', '"NA"', "NA"] * 100, missing="drop") == ["EU", "NA"] * 100


@pytest.mark.parametrize("cells", [["1", "2", "."] * 3, ["p", "q"] * 3 + ["Null"]])
def test_a_doubtful_word_for_a_gap_is_refused(read, cells):
    with pytest.raises(InputError, match="if it marks a gap, name it after --na-values"):
        read("label", cells)


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_codes_are_gaps_in_any_column_and_spelling(tmp_path, table_of, suffix):
    frame = pd.DataFrame({"a": np.float32([1, -99.9, 3, -9, 5]), "y": [1, 1, -9, 2, 2]})
    path = tmp_path / f"t.{suffix}"
    if suffix != "parquet":
        frame = frame.astype(str).astype(float)
    getattr(frame, {"xlsx": "to_excel"}.get(suffix, f"to_{suffix}"))(path, index=False)
    with pytest.warns(InputWarning, match="3 row.*dropped.*which marks a missing value"):
        table = table_of(path, missing="drop", options={"na_values": ["-9", "-99.9"]})
    assert table.X["a"].tolist() == [1, 5]
