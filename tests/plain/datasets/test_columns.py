"""What a table's columns are taken for: labels, identifiers, numbers and dates."""

import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest

from ftrain import FtrainError, datasets
from ftrain.datasets.statistics import without_outliers

N = 120
RANDOM = np.random.RandomState(0)
A, B = RANDOM.randn(2, N).round(2)
SORTED = np.repeat(["u", "v", "w"], N // 3)
COUNT = np.arange(1, N + 1)
FRAME = pd.DataFrame({"a": A, "b": B, "town": list("pq" * (N // 2)), "label": SORTED})


@pytest.fixture
def load(tmp_path):
    def read(columns, header=True, sep=",", **options):
        pd.DataFrame(columns).to_csv(tmp_path / "t.csv", index=False, header=header, sep=sep)
        return datasets.load(tmp_path / "t.csv", **options)

    return read


def roles(dataset):
    return [column.role for column in dataset.preprocess.columns]


def first_feature(dataset):
    return np.sort(np.concatenate([dataset.train.x, dataset.test.x])[:, 0, 0, 0])


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("id", RANDOM.permutation(N)),
        ("PassengerId", RANDOM.randint(10**8, size=N)),
        ("patient_id", COUNT // 2),
        ("order no", RANDOM.randint(10**8, size=N)),
        ("specimen", RANDOM.permutation(N) * 10 + 5000),
        ("Probe", RANDOM.choice(3 * N, N, replace=False)),
        ("customer", RANDOM.randint(1, 500, N).cumsum()),
        ("X", COUNT),
        ("name", [f"person {n % 100}" for n in COUNT]),
        ("ticket", [f"A/5 {n}" if n % 4 == 0 else str(n) for n in COUNT]),
    ],
)
def test_identifiers_are_no_features(load, name, values):
    assert roles(load({"a": A, name: values, "label": SORTED})) == ["number", "unused", "label"]


def test_row_numbers_without_a_heading_are_no_feature(load):
    for label in (COUNT > N // 2) + 1, A + B:
        assert roles(load({0: COUNT, 1: A, 2: label}, False)) == ["unused", "number", "label"]


@pytest.mark.parametrize(
    ("name", "values", "label"),
    [
        ("age", RANDOM.permutation(N), SORTED),
        ("Year", COUNT + 1900, SORTED),
        ("x", COUNT, A + B),
        ("rpm", COUNT * 50, A + B),
        ("visitors", RANDOM.choice(10**6, N, replace=False), SORTED),
        ("rooms", RANDOM.randint(40, size=N), SORTED),
    ],
)
def test_whole_numbers_that_measure_are_features(load, name, values, label):
    assert roles(load({name: values, "a": A, "label": label})) == ["number", "number", "label"]


def test_a_regressions_only_feature_is_kept(load):
    assert roles(load({0: COUNT, 1: 2.5 * COUNT}, False)) == ["number", "label"]


@pytest.mark.parametrize(
    "last", [A + 300, RANDOM.randint(10**5, 10**6, N), (A * 12 + 50).astype(int)]
)
@pytest.mark.parametrize(
    "first", [{}, {"days": [7, 28] * (N // 2)}, {"sex": ["f", "m"] * (N // 2)}]
)
def test_a_last_column_of_quantities_is_the_label(load, first, last):
    found = load({**first, "b": B, "days open": [1, 2, 3] * (N // 3), "strength": last})
    assert (found.label_kind, found.targets) == ("quantities", ("strength",))
    y = np.concatenate([found.train.y, found.test.y])
    np.testing.assert_array_equal(np.sort(y[:, 0]), np.sort(last).astype(np.float32))


def test_a_first_column_that_numbers_classes_is_the_label(load):
    assert load({"cultivar": COUNT % 3 + 1, "a": A, "b": B}).classes == ("1", "2", "3")
    assert load({"rooms": COUNT % 3 + 1, "a": A, "price": B}).targets == ("price",)


def test_grades_are_classes_unless_the_loss_is_squared_error(load):
    columns = {"a": A, "quality": COUNT % 6 + 3}
    assert load(columns).classes == tuple("345678")
    assert load(columns, label_kind="numbers").label_kind == "quantities"


def test_several_label_columns(load):
    tags = {"red": (A > 0) * 1, "round": B > 0}
    named = load({"a": A, **tags}, label="red,round")
    assert (named.label_kind, named.targets) == ("multilabel", ("red", "round"))
    assert load({"a": A, **tags}, label="r*").sha256 == named.sha256
    assert load({"a": A, "label_red": tags["red"], "label_round": B > 0}).sha256 == named.sha256
    assert load({"a": A, "y1": A, "y2": B}).outputs == 2
    assert load({"a": A, "y_1": A > 0, "y_2": A <= 0}).classes == ("y_1", "y_2")


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["0", "1", "2", "3+"], ("0", "1", "2", "3+")),
        (["'-1'", "'1'"], ("-1", "1")),
        (["+", "-"], ("+", "-")),
    ],
)
def test_labels_that_are_nearly_numbers(load, labels, classes):
    assert load({"a": A, "b": np.resize(labels, N)}).classes == classes


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["12.5%", "7 %", "-3%"], [0.125, 0.07, -0.03]),
        (["$1,200", "($30)", "-$5"], [1200, -30, -5]),
        (["1.200,50 €", "2.940 €", "3,5 EUR"], [1200.5, 2940, 3.5]),
        (["1.234.567", "2.940", "15-"], [1234567, 2940, -15]),
        (["1970-01-11", "1971-01-01T12:00:00", "1969-12-31"], [10, 365.5, -1]),
        (["01/02/1970", "13/01/1970", "01/01/1970"], [31, 12, 0]),
        (["01/02/1970", "01/13/1970", "01/01/1970"], [1, 12, 0]),
        (["01.02.1970", "02.01.1970", "01.01.1970"], [31, 1, 0]),
        (["TRUE", "false", "True"], [1, 0, 1]),
    ],
)
@pytest.mark.parametrize("sep", ",;\t")
def test_written_numbers_and_dates(load, cells, values, sep):
    found = load({"a": np.resize(cells, N), "label": SORTED}, sep=sep)
    np.testing.assert_allclose(first_feature(found), np.sort(np.resize(values, N)), rtol=1e-6)


@pytest.mark.parametrize(
    ("cells", "sep", "message"),
    [
        (["2.940", "1.056"], ";", "the point in '2.940' may mark thousands"),
        (["2.940", "870"], "\t", "the point in '2.940' may mark thousands"),
        (["01/02/2024", "03/04/2024"], ",", "'01/02/2024' may have the day or the month first"),
    ],
)
def test_what_is_ambiguous_is_named(load, cells, sep, message):
    with pytest.raises(FtrainError, match=f"row 2, column 'a': {message}"):
        load({"a": np.resize(cells, N), "label": SORTED}, sep=sep)


@pytest.mark.parametrize(
    "header", [[400, 450, 500], [0, 1, 2], [2019, 2020, 2021], [1000.5, 998.1, 990.7], [7, 3, 9]]
)
@pytest.mark.parametrize("labels", [SORTED, COUNT % 2])
def test_a_header_of_numbers(load, header, labels):
    name = "label" if header[0] == 7 else "sort"
    found = load({**dict(zip(header, (A, B, A * B), strict=True)), name: labels})
    assert [column.name for column in found.preprocess.columns] == [*map(str, header), name]
    assert len(found.train) + len(found.test) == N


def test_rising_rows_without_a_header_are_all_data(load):
    found = load({**{n: A + 10 * n for n in range(12)}, "label": SORTED}, False)
    assert len(found.train) + len(found.test) == N


@pytest.mark.parametrize(("code", "count"), [(9999, 1), (-999, 3), (-999, 50), (3.2e8, 2)])
def test_outliers_do_not_erase_the_other_rows(load, code, count):
    values = A.copy()
    values[RANDOM.choice(N, count, replace=False)] = code
    found = load({"a": values, "label": SORTED})
    standard, is_usual = found.preprocess.apply(found.train.x), found.train.x != np.float32(code)
    assert standard[is_usual].std() == pytest.approx(1, abs=0.1)
    assert np.abs(standard).max() < 10
    assert found.preprocess.clipped(found.train.x) == (~is_usual).sum()


@pytest.mark.parametrize(
    "values",
    [
        np.exp(A),
        (COUNT == 7) * 1.0,
        np.where(COUNT % 10, 0, COUNT),
        np.zeros(N),
        A + COUNT // 60 * 99,
    ],
)
def test_skewed_and_sparse_columns_have_no_outliers(values):
    assert len(without_outliers(values)) == N


def test_every_container_gives_the_same_table(load, tmp_path):
    wanted = load(FRAME)
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress((tmp_path / "t.csv").read_bytes()))
    FRAME.to_parquet(tmp_path / "t.parquet")
    with zipfile.ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.write(tmp_path / "t.csv", "t.csv")
    x = FRAME.drop(columns="label").set_index(COUNT[::-1])
    files = [tmp_path / name for name in ("t.csv.gz", "t.parquet", "t.zip")]
    for source in (*files, FRAME, FRAME.convert_dtypes(), (x, FRAME.label), (x, SORTED)):
        found = datasets.load(source)
        assert (found.sha256, found.preprocess) == (wanted.sha256, wanted.preprocess)


def test_a_folder_of_tables_keeps_its_parts(tmp_path):
    FRAME[::2].to_csv(tmp_path / "train.csv", index=False)
    FRAME[1::4].to_csv(tmp_path / "val.csv", index=False)
    FRAME[-10:].iloc[:, ::-1].to_csv(tmp_path / "test.csv", index=False)
    found = datasets.load(tmp_path)
    assert (len(found.train), len(found.validation), found.test.y.tolist()) == (60, 30, [2] * 10)
    np.testing.assert_allclose(found.test.x[:, 0, 0, 0], A[-10:], rtol=1e-6)
    assert found.preprocess.mean[0] == pytest.approx(A[::2].mean())


def test_the_label_is_what_kaggles_test_table_lacks(tmp_path):
    frame = pd.DataFrame({"Id": COUNT, "Survived": COUNT % 2, "Age": A, "Port": SORTED})
    frame.to_csv(tmp_path / "train.csv", index=False)
    frame.drop(columns="Survived").to_csv(tmp_path / "test.csv", index=False)
    frame[["Id", "Survived"]].to_csv(tmp_path / "sample_submission.csv", index=False)
    found = datasets.load(tmp_path)
    assert roles(found) == ["unused", "label", "number", "text"]
    assert (len(found.train), len(found.test), found.own_split) == (96, 24, False)
