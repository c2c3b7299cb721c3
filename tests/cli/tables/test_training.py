import numpy as np
import pytest

from mtlmnn._cli.tables.base import InputError, InputWarning, ReadOptions
from mtlmnn._cli.tables.read import find_sources
from mtlmnn._cli.tables.training import read_training_table


@pytest.fixture
def read(tmp_path):
    def read(*contents, labels=("y",), options=None, **choices):
        paths = [tmp_path / f"file{number}.csv" for number in range(len(contents))]
        for path, content in zip(paths, contents, strict=True):
            path.write_text(content, encoding="utf-8")
        return read_training_table(find_sources(paths), ReadOptions(labels, **choices, **options or {}))

    return read


def test_files_are_matched_by_name_and_can_be_tasks(read):
    table = read("a,b,y\n1,2,p\n", "Y,b,a\nq,4,3\nq,6,5\n", task_per_file=True)
    assert table.X.to_numpy().tolist() == [[1, 2], [3, 4], [5, 6]]
    assert table.task.tolist() == ["file0", "file1", "file1"]
    with pytest.raises(InputError, match=r"file1\.csv has no column 'b'"):
        read("a,b,y\n1,2,p\n", "a,y\n1,p\n")
    with pytest.warns(InputWarning, match="left out 'b'"):
        read("a,y\n1,p\n", "a,b,y\n1,2,p\n")


@pytest.mark.parametrize(
    ("choices", "cause"),
    [
        ({"labels": ["z"]}, "no column 'z'; its columns are 'a', 'b', 'y'"),
        ({"labels": ["0"]}, "count from 1 to 3"),
        ({"labels": []}, "use --label"),
        ({"task": "3"}, "both --label and --task"),
        ({"ignore": ["a,b"]}, "no column left"),
        ({"labels": ["b", "y"], "task": "a"}, "each label is a task"),
    ],
)
def test_mistaken_choices(read, choices, cause):
    with pytest.raises(InputError, match=cause):
        read("a,b,y\n1,2,p\n", **choices)


def test_a_name_wins_over_a_position_aloud(read):
    with pytest.warns(InputWarning, match="name, not its position"):
        assert list(read("a,1,y\n5,6,p\n", ignore=["1"]).X) == ["a"]


def test_missing_cells(read):
    content = "a,b,y\n1,?,p\n2,5,q\n3,oops,p\n4,7,\n"
    with pytest.warns(InputWarning, match="3 row.*dropped.*row 2, column 'b'"):
        assert read(content, missing="drop").X.to_numpy().tolist() == [[2, 5]]
    with (
        pytest.warns(InputWarning, match="1 row.*dropped"),
        pytest.warns(InputWarning, match="2 row.*have gaps"),
    ):
        np.testing.assert_array_equal(read(content, missing="median").X["b"], [np.nan, 5, np.nan])


@pytest.mark.parametrize("missing", ["error", "drop", "median"])
def test_a_column_of_words_is_never_taken_for_gaps(read, missing):
    with pytest.raises(InputError, match=r"row 2, column 'a'.*--categorical"):
        read("a,b,y\nred,1,p\nblue,2,q\n7,3,p\n", missing=missing)


def test_several_labels_may_have_gaps(read):
    with pytest.warns(InputWarning, match="row 3, column 'z'"):
        table = read("a,y,z\n1,p,5\n2,q,?\n", labels=["y", "z"])
    assert table.y.tolist() == [["p", 5], ["q", None]]


@pytest.mark.parametrize(("typed", "kept"), [(["7", "-10"], [7, -10]), (["8", "007"], ["8", "007"])])
def test_labels_become_numbers_only_if_their_spelling_survives(read, typed, kept):
    assert read("a,y\n" + "".join(f"0.5,{label}\n" for label in typed)).y.tolist() == kept


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("", range(20)),
        ("n", [*range(10), *range(30, 20, -1)]),
        ("stamp", range(1000, 3000, 100)),
        ("patient_id", [7, 912, 55, 3] * 5),
    ],
)
def test_ids_draw_a_warning_unless_ignored(read, name, values):
    content = f"{name},income,y\n" + "".join(f"{v},{(at * 7919) % 1009},p\n" for at, v in enumerate(values))
    with pytest.warns(InputWarning, match="row number or an id") as caught:
        read(content)
    assert len(caught) == 1
    assert list(read(content, ignore=["1"]).X) == ["income"]


@pytest.mark.parametrize(
    ("choice", "left"), [("2-4", "ae"), ("-3--2", "abc"), ("4--2", "abc"), ("1,3-4,-2", "b"), ("4-2", "ae")]
)
def test_ranges_and_negative_positions(read, choice, left):
    assert "".join(read("a,b,c,d,e,y\n1,2,3,4,5,p\n", ignore=[choice]).X) == left


def test_a_range_is_checked_and_gives_way_to_a_name(read):
    with pytest.raises(InputError, match="count from 1 to 3"):
        read("a,b,y\n1,2,p\n", ignore=["1-99999999999"])
    assert list(read("a,1-2,y\n5,6,p\n", ignore=["1-2"]).X) == ["a"]


def test_columns_of_words_are_categories(read):
    with pytest.warns(InputWarning, match="'soil', 'crop' is taken as categories"):
        table = read("soil,a,crop,y\n" + "clay,1,A11,p\nsand,2,A12,q\n" * 2)
    assert table.categorical == ["soil", "crop"]


def test_all_doubtful_text_is_named_at_once(read):
    lines = "".join(f"${n % 2},{n % 2} kg,0{n % 2 + 1}/01/2024,name{n},1,p\n" for n in range(6))
    with pytest.raises(InputError, match=r"'price', 'mass', 'day', 'who', or name each after --categorical"):
        read("price,mass,day,who,a,y\n" + lines, missing="median")


@pytest.mark.parametrize("name", ["id", "patient_id", "index"])
def test_a_plain_id_is_no_feature(read, name):
    content = f"{name},a,y\n" + "".join(f"{at},0.5,{'pq'[at // 10]}\n" for at in range(20))
    with pytest.warns(InputWarning, match=f"'{name}' is left out"):
        table = read(content)
    assert list(table.X) == table.columns.features == ["a"]


@pytest.mark.parametrize("form", ["({})", "{}-"])
def test_a_column_of_misspelt_negatives_names_the_sign(read, form):
    with pytest.raises(InputError, match=r"row 2, column 'a'.*minus sign"):
        read("a,b,y\n" + "".join(f"{form.format(at + 0.5)},1,p\n" for at in range(9)) + "2.5,1,q\n")


def test_single_quotes_are_named(read):
    with pytest.raises(InputError, match="row 3, column 'y' is 'very low', in single quotes"):
        read("a,y\n1,low\n2,'very low'\n")


def test_amounts_among_words_are_no_categories(read):
    content = "a,b,y\n" + "unknown,1,p\n" * 9 + "1.5,1,q\n2.5,1,q\n"
    with pytest.raises(InputError, match=r"'unknown', which is text.*--na-values"):
        read(content, missing="median")
    with pytest.warns(InputWarning, match="9 row.*have gaps"):
        assert read(content, missing="median", options={"na_values": ["unknown"]}).X["a"].sum() == 4


def test_a_header_of_numbers_is_not_taken_for_a_row(read):
    with pytest.raises(InputError, match="could be column names or data"):
        read("400,410,kind\n" + "0.5,1.5,p\n2.5,3.5,q\n" * 6, labels=["-1"])


def test_record_numbers_are_ids_but_hours_are_not(read):
    ids = np.random.default_rng(0).integers(1_000_000, 1_400_000, 240)
    ids[1] = ids[0]
    with pytest.warns(InputWarning, match="'n' looks like") as caught:
        read("hour,day,n,y\n" + "".join(f"{at % 24},{at % 31 + 1},{n},p\n" for at, n in enumerate(ids)))
    assert len(caught) == 1
