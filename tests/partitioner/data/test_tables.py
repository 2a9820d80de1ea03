"""CSV files and workbooks."""

import io

import numpy as np
import pytest

from tests.support.data import read_back, workbook, write_zip
from tests.support.models import refusal

SAMPLES = "1.5,2000,pear\n-0.25,3.5,äpple\n4,1,pear\n"
CLEAN = "width,height,kind\n" + SAMPLES
VALUES = [[1.5, 2000], [-0.25, 3.5], [4, 1]], [0, 1, 0], ("pear", "äpple")
SHEET = [["width", "height", "kind"], [1.5, 2000, "pear"], [-0.25, 3.5, "äpple"], [4, 1, "pear"]]


def read_table(tmp_path, content, **options):
    (tmp_path / "data").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_back(tmp_path / "data", **options)


def read_csv(tmp_path, content, **options):
    table, arrays = read_table(tmp_path, content, **options)
    return *(array.tolist() for array in arrays.values()), table.classes


def zipped(files):
    return write_zip(io.BytesIO(), files).getvalue()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("2000", "2.000,0"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r").encode("cp1252"),
        "Fruit, measured in May\n,,\n" + CLEAN.replace("\n4", "\n\n,,\n4") + "\n\n",
        "sep=,\n" + CLEAN.replace("\n", ",,\n").replace(",", " , "),
        CLEAN.replace("2000", '"2,000"').replace("1,pear", '1," Pear"'),
        CLEAN.partition("\n")[2],
        "".join(f"{n - 1 if n else ''},{line}\n" for n, line in enumerate(CLEAN.splitlines())),
        ",0,1,kind\n" + "".join(f"{n},{line}\n" for n, line in enumerate(SAMPLES.splitlines())),
        "0,1,2\n" + SAMPLES,
        "400,410,label\n" + SAMPLES,
        '"width","height","kind"\n"1",1.5,2000,"pear"\n"2",-0.25,3.5,"äpple"\n"3",4,1,"pear"\n',
        "width,height,\n" + SAMPLES,
        "# written by a tool, v1.2\n" + SAMPLES,
        "  " + SAMPLES.replace(",", "    ").replace("\n", "\n "),
        CLEAN.replace(",", " "),
        "width,height,kind\ncm,mm,-\n" + SAMPLES,
        "width,height,kind\n-,-,\n" + SAMPLES,
        "size,size,class\n" + CLEAN,
        "Exported,2024\n" + CLEAN,
        f"```csv\n{CLEAN}```\n",
        CLEAN.replace("\n4", "\nwidth,height,kind\n4") + "\x1a",
        CLEAN.replace("ä", "a\u0308").replace("2000", "2\u00a0000"),
    ],
    ids=range(26),
)
def test_csv_as_people_save_it_equals_the_clean_file(content, tmp_path):
    assert read_csv(tmp_path, content) == VALUES


def test_labels_that_look_alike_are_pointed_out(tmp_path):
    (tmp_path / "data").write_text(CLEAN + "5,6,pear.\n7,8,\uff50ear\n", encoding="utf-8")
    table, _ = read_back(tmp_path / "data")
    assert table.classes == ("pear", "pear.", "äpple")
    assert "'pear', 'pear.' count as separate classes" in table.notes[-1]


def test_the_label_column_is_chosen_and_others_ignored(tmp_path):
    assert read_csv(tmp_path, CLEAN, label_column="Width", ignore_columns=["kind"])[:2] == (
        [[2000], [3.5], [1]],
        [1.5, -0.25, 4],
    )


@pytest.mark.parametrize(
    ("content", "options", "advice"),
    [
        (CLEAN.replace("3.5", ""), {}, "Line 3 has no value for 'height'"),
        (CLEAN.replace("3.5", "tall"), {}, "Line 3 has 'tall' for 'height'"),
        (CLEAN + "1,2,3,4\n", {}, "Line 5 has 4 values"),
        (CLEAN + "5.25,2004.5,\n", {}, "Line 5 has no 'kind'"),
        (CLEAN, {"label_column": "knd"}, "Did you mean 'kind'"),
        ("a;b\n1,234;0\n2,345;1\n", {}, "'1,234' on line 2 may have a decimal mark"),
        ("just words\n", {}, "not a table"),
        (b"\x7fELF\0\0", {}, "not text"),
        (CLEAN.replace("3.5", "3 5"), {}, "Line 3 has '3 5' for 'height'"),
        (CLEAN.replace("1.5,2000", "NA,NA"), {}, "Line 2 has no value for 'width'"),
        (CLEAN.replace("äpple", '"äpple'), {}, "Line 3 opens a quote that is never closed"),
        (CLEAN.replace("äpple", "#REF!"), {}, "Line 3 has no 'kind'"),
        (CLEAN + "5.25,2004.5,Total\n", {}, "Line 5 ('Total') sums up the rows above it"),
        ("a,a,b\n1,2,3\n4,5,6\n", {"label_column": "a"}, "columns 1 and 2 are all named 'a'"),
        ("a,b\n1,$5\n2,€6\n3,$7\n", {}, "Line 3 has the label '€6' among labels that are numbers"),
        ("a,b\n" + SAMPLES, {"header": True}, "Line 1 has 2 names, and the table has 3 columns"),
        (CLEAN, {"encoding": "rot13"}, "no encoding 'rot13'"),
        (CLEAN, {"encoding": "utf-16"}, "is not in utf-16"),
        (CLEAN, {"decimal": "dot"}, "`decimal` must be 'point' or 'comma'"),
        (b"\xd0\xcf\x11\xe0\xa1\xb1", {}, "Save the sheet as .xlsx"),
    ],
)
def test_a_bad_csv_names_the_line_and_the_cause(content, options, advice, tmp_path):
    assert advice in refusal(read_csv, tmp_path, content, **options).detail


@pytest.mark.parametrize("delimiter", " \t,")
def test_what_numpy_writes_is_read_as_numpy_reads_it(delimiter, tmp_path):
    values = np.random.default_rng(0).normal(size=(30, 4))
    np.savetxt(tmp_path / "t.txt", values, delimiter=delimiter, header=delimiter.join("abcd"))
    expected = np.loadtxt(tmp_path / "t.txt", delimiter=delimiter)
    _, arrays = read_back(tmp_path / "t.txt")
    np.testing.assert_array_equal(arrays["x"], expected[:, :3].astype("float32"))
    np.testing.assert_array_equal(arrays["y"], expected[:, 3])


@pytest.mark.parametrize(
    ("content", "options", "features", "labels"),
    [
        (
            "name,zip,city,age,label\nAnn,N1,Rome,30,1\nBob,E2,Oslo,40,0\nCy,10115,Bern,50,1\n",
            {"ignore_columns": ["name", "zip", "city"]},
            [[30], [40], [50]],
            [1, 0, 1],
        ),
        ("Ann,N1,Rome,30,1\nBo,E2,Rome,40,0\n", {"ignore_columns": [*"123"]}, [[30], [40]], [1, 0]),
        ("0,1,1\n0,0,0\n1,0,1\n", {}, [[0, 1], [0, 0], [1, 0]], [1, 0, 1]),
        ('a,price\n1,$250000.5\n2,-$5\n3,"$1,200"\n', {}, [[1], [2], [3]], [250000.5, -5, 1200]),
        ("a;price\n1;1.200,50 €\n2;7 €\n", {}, [[1], [2]], [1200.5, 7]),
        ("a,b\n1,class 1\n2,class 2\n", {}, [[1], [2]], [0, 1]),
        ("a,b\n1,10\n2,9\n3,9.0\n", {"label_type": "classes"}, [[1], [2], [3]], [1, 0, 0]),
        ("x,y,label\n1,2,3\n4,5,6\n", {}, [[1, 2], [4, 5]], [3, 6]),
        ("label,a\n\u22121520000.25,3\n180000,2\n", {}, [[3], [2]], [-1520000.25, 180000]),
        ("a,b\n1,2\n3,4\n5,6\n", {"skip_lines": 2, "header": False}, [[3], [5]], [4, 6]),
        ("1,5 2\n3,5 4\n", {"delimiter": " "}, [[1.5], [3.5]], [2, 4]),
        ("a;b\n" + "1;0\n" * 3000 + "1,250;1\n0,5;1\n", {}, [[1]] * 3000 + [[1.25], [0.5]], None),
    ],
    ids=range(12),
)
def test_no_row_is_dropped_and_no_class_invented(content, options, features, labels, tmp_path):
    x, y, _ = read_csv(tmp_path, content, **options)
    assert (x, y) == (features, labels or [0] * 3000 + [1, 1])


SPECTRA = "400,410,420,species\n0.5,0.25,1.5,a\n1.5,0.5,0.75,b\n"
DOLLARS = "a,price\n" + "".join(f"{n},USD {100 * n}\n" for n in range(4))
NAMES = "a,name\n" + "".join(f"{n},item{chr(97 + n)}\n" for n in range(26))


@pytest.mark.parametrize(
    ("content", "flag", "options", "labels"),
    [
        (SPECTRA, "`header=true`", {"header": True}, [0, 1]),
        (SPECTRA, "`header=false`", {"header": False}, [2, 0, 1]),
        ("400,410,price\n1,2,3\n4,5,6\n", "`header=true`", {"header": True}, [3, 6]),
        ("a;b\n1;1,234\n2;2,345\n", '`decimal="comma"`', {"decimal": "comma"}, [1.234, 2.345]),
        ("a;b\n1;1,234\n2;2,345\n", '`decimal="point"`', {"decimal": "point"}, [1234, 2345]),
        ("a,b\n1,2.5 kg\n2,3 kg\n", '`label_type="numbers"`', {"label_type": "numbers"}, [2.5, 3]),
        ("a,b\n1,5%\n2,15%\n", '`label_type="classes"`', {"label_type": "classes"}, [1, 0]),
        (DOLLARS, '`label_type="numbers"`', {"label_type": "numbers"}, [0, 100, 200, 300]),
        (NAMES, '`label_type="classes"`', {"label_type": "classes"}, list(range(26))),
        ("x,y,z\n1,2,3\n4,5,6\n", "`label_column", {"label_column": "y"}, [2, 5]),
        (workbook(May=SHEET, June=SHEET[:3]), "`sheet", {"sheet": "june"}, [0, 1]),
        (
            zipped({"train.csv": CLEAN, "test.csv": ""}),
            "`sheet",
            {"sheet": "train.csv"},
            [0, 1, 0],
        ),
    ],
    ids=range(12),
)
def test_an_ambiguous_file_names_the_option_that_settles_it(
    content, flag, options, labels, tmp_path
):
    assert flag in refusal(read_csv, tmp_path, content).detail
    assert read_csv(tmp_path, content, **options)[1] == labels


@pytest.mark.parametrize(
    "content",
    [
        workbook(Fruit=SHEET),
        workbook(About=[["Measured in May"], ["Version", 2]], Fruit=SHEET),
        workbook(Fruit=[["Fruit"], [], *([None, *row] for row in SHEET)]),
        workbook(Fruit=[[None, *row] for row in SHEET[1:]]),
        workbook(Fruit=[SHEET[0], ["1,5", "2.000", "pear"], *SHEET[2:]]),
        zipped({"data/train.csv": CLEAN, "README.txt": "Fruit"}),
        zipped({"fruit.xlsx": workbook(Fruit=SHEET)}),
    ],
    ids=range(7),
)
def test_workbooks_and_zipped_tables_equal_the_clean_file(content, tmp_path):
    assert read_csv(tmp_path, content) == VALUES


def test_a_workbooks_own_numbers_have_no_thousands_marks(tmp_path):
    content = workbook(Data=[["a", "b"], [1.125, 2.375], [3.625, 4.875]])
    assert read_csv(tmp_path, content, decimal="comma")[:2] == ([[1.125], [3.625]], [2.375, 4.875])


@pytest.mark.timeout(10)
def test_text_that_looks_like_an_endless_address_is_read_at_once(tmp_path):
    content = "a,b,c\n" + f"1,www.{'a.' * 10_000}!,0\n" * 3 + "2,;,1\n"
    assert read_csv(tmp_path, content, ignore_columns=["b"])[1] == [0, 0, 0, 1]


def test_a_damaged_workbook_is_named(tmp_path):
    detail = refusal(read_csv, tmp_path, zipped({"xl/workbook.xml": "<"})).detail
    assert ".xlsx workbook" in detail


def test_another_encoding_is_pointed_out_and_can_be_named(tmp_path):
    content = "a,b\n1,яблоко\n2,груша\n".encode("cp1251")
    assert "`encoding" in read_table(tmp_path, content)[0].notes[0]
    assert read_csv(tmp_path, content, encoding="cp1251")[2] == ("груша", "яблоко")


def test_a_reading_reports_what_it_found_and_left_out(tmp_path):
    content = "Fruit\n,id,size,kind\n,,cm,\n0,a,1,pear\n\n# weighed later\n1,b,2,fig\n2,c,3,pear\n"
    table, _ = read_table(tmp_path, content, label_column="kind", ignore_columns=["id"])
    assert table.report() == [
        "Read 3 rows of 1 feature ('size'), labelled by 'kind', in 2 classes ('fig', 'pear').",
        "Left out: 2 text rows (lines 1, 3).",
        "Left out: 1 empty row (line 5).",
        "Left out: 1 comment (line 6).",
        "Left out: the ignored column 'id'.",
        "Left out: column 1 without a name, such as a row index.",
    ]
    assert table.contents["classes"] == {"fig": 1, "pear": 2}
