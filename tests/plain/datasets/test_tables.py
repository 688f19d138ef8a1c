import numpy as np
import pandas as pd
import pytest

from ftrain import FtrainError, datasets

HEADER = ["width", "mass", "depth", "kind"]
_random = np.random.RandomState(0)
ROWS = [
    [
        f"{_random.uniform(-3, 9):.2f}",
        str(_random.randint(900, 4000)),
        f"{_random.rand():.3f}",
        str(n % 3),
    ]
    for n in range(40)
]


def text(rows=ROWS, header=HEADER, separator=",", end="\n", cell=str):
    return "".join(
        separator.join(map(cell, row)) + end for row in ([header] if header else []) + rows
    )


def load(tmp_path, content, **options):
    (tmp_path / "table.csv").write_bytes(content.encode())
    return datasets.load(tmp_path / "table.csv", **options)


def relabelled(*names):
    return [[*row[:3], names[int(row[3])]] for row in ROWS]


def changed(row, column, value):
    rows = [list(cells) for cells in ROWS]
    rows[row][column] = value
    return text(rows)


AS_SAVED = {
    "no header": text(header=None),
    "BOM and CRLF": "\ufeff" + text(end="\r\n"),
    "tabs": text(separator="\t"),
    "spaces": text(separator="  "),
    "padded": text(separator=" , "),
    "quoted": text(cell='"{}"'.format),
    "decimal commas": text(separator=";", cell=lambda cell: cell.replace(".", ",")),
    "quoted decimal commas": text(cell=lambda cell: f'"{cell.replace(".", ",")}"'),
    "thousands": text([[r[0], f'"{int(r[1]):,}"', *r[2:]] for r in ROWS]),
    "title": "Survey of 2026, second part\n\n" + text(),
    "padded title": "Survey,,,\n,,,\n" + text(),
    "title and no header": "Survey\n" + text(header=None),
    "units": text([["cm", "g", "m", ""], *ROWS]),
    "empty rows": text(ROWS[:9]) + "\n,,,\n" + text(ROWS[9:], None) + "\n\n",
    "trailing separators": text(end=",\n"),
    "total": text() + "Total,9000,20.1,\n",
    "text labels": text(relabelled("ash", "Beech", "cedar")),
    "labels in either case": text(relabelled("ash", "beech", "cedar")).replace("ash", "ASH", 3),
    "labels from 3": text(relabelled("3", "4", "10")),
    "labels as floats": text(relabelled("0.0", "1.0", "2.0")),
    "label first": text([[row[3], *row[:3]] for row in ROWS], [HEADER[3], *HEADER[:3]]),
    "row numbers": text([[n, *row] for n, row in enumerate(ROWS)], ["", *HEADER]),
    "numbered header": text(header=["0", "1", "2", "3"]),
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_a_table_as_people_save_it_is_the_clean_one(tmp_path, form):
    clean, found = load(tmp_path, text()), load(tmp_path, AS_SAVED[form])
    assert found.sha256 == clean.sha256
    assert found.preprocess.mean == clean.preprocess.mean


def test_a_workbook_is_the_clean_table(tmp_path):
    clean = load(tmp_path, text())
    pd.read_csv(tmp_path / "table.csv").to_excel(tmp_path / "table.xlsx", startrow=2, index=False)
    assert datasets.load(tmp_path / "table.xlsx").sha256 == clean.sha256


def test_features_are_standardised_by_the_training_rows(tmp_path):
    found = load(tmp_path, text())
    rows = np.concatenate([found.train.x, found.test.x])[:, :, 0, 0]
    assert sorted(rows.tolist()) == sorted(np.array(ROWS, np.float32)[:, :3].tolist())
    standard = found.preprocess.apply(found.train.x)
    np.testing.assert_allclose(standard.mean(axis=0), 0, atol=1e-5)
    np.testing.assert_allclose(standard.std(axis=0), 1, atol=1e-5)


@pytest.mark.parametrize("label", ["KIND", "1", "-3"])
def test_the_label_is_found_by_name_or_number(tmp_path, label):
    def reorder(row):
        return [row[0], row[3], *row[1:3]]

    moved = text([reorder(row) for row in ROWS], reorder(HEADER))
    assert load(tmp_path, moved, label=label).sha256 == load(tmp_path, text()).sha256


def test_text_and_empty_cells_get_their_stated_treatment(tmp_path):
    rows = [
        [("north", "south", "")[n % 5 // 2], "" if n == 5 else row[0], row[3]]
        for n, row in enumerate(ROWS)
    ]
    found = load(tmp_path, text(rows, ["side", "width", "kind"]))
    side, width, _ = found.preprocess.columns
    assert side.categories == ("north", "south")
    x = np.concatenate([found.train.x, found.test.x])[:, :, 0, 0]
    assert x[:, :2].sum(axis=0).tolist() == [16, 16]
    assert (x[:, 2] == np.float32(width.fill)).sum() == 1
    assert width.fill == pytest.approx(found.preprocess.mean[2])
    assert any("1 empty cells in column 'width'" in note for note in found.notes)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (changed(5, 0, "about 4"), "row 7, column 'width': 'about 4' is no plain number"),
        (changed(5, 1, "inf"), "row 7, column 'mass': infinity"),
        (changed(5, 1, "1e300"), "row 7, column 'mass': the number is too large"),
        (changed(5, 3, ""), "row 7, column 'kind': the label is empty"),
        (changed(5, 2, "1,5"), "row 7 has more cells"),
        (text([[f"{row[0]} cm", *row[1:]] for row in ROWS]), "row 2, column 'width'.*no plain"),
        (text([[f'"1,{100 + n}"', n % 2] for n in range(9)], None), "thousands or decimals"),
        (text([[row[0], f"m{n}", f"n{n}"] for n, row in enumerate(ROWS)], None), "name the label"),
        (text([]), "no rows of data"),
        ("\n\n", "it is empty"),
    ],
    ids=lambda value: value[:20] if "\n" not in value else "",
)
def test_a_fault_is_named_by_row_and_column(tmp_path, content, message):
    with pytest.raises(FtrainError, match=f"table.csv: .*{message}"):
        load(tmp_path, content)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8-sig"])
@pytest.mark.parametrize(
    "names", [("café", "thé", "œuf"), ("Größe", "süß", "zäh"), ("a", "b", "€")]
)
def test_excels_encodings_are_read(tmp_path, encoding, names):
    content = text(relabelled(*names), ["°C", "m²", "µm", "kind"])
    clean = load(tmp_path, content)
    (tmp_path / "table.csv").write_text(content, encoding)
    found = datasets.load(tmp_path / "table.csv")
    assert (found.sha256, found.preprocess) == (clean.sha256, clean.preprocess)
    assert found.classes == clean.classes == names


def test_a_workbooks_cover_sheet_is_passed_over(tmp_path, caplog):
    caplog.set_level("INFO")
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        pd.DataFrame({"author": ["a", "b"], "day": [1, 2]}).to_excel(book, sheet_name="Cover")
        pd.DataFrame({"x": range(10), "label": list("uv" * 5)}).to_excel(book, sheet_name="Rows")
    assert datasets.load(tmp_path / "book.xlsx").classes == ("u", "v")
    assert "the largest is read: 'Rows'" in caplog.text
