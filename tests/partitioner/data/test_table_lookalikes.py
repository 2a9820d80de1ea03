"""Samples that look like something else, and the reverse."""

import pytest

from tests.support.data import read_back, workbook
from tests.support.models import refusal


def read(tmp_path, content, **options):
    path = tmp_path / "table"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_back(path, **options)


def test_a_sample_may_equal_a_header_of_numbers(tmp_path):
    _, arrays = read(tmp_path, "0,1,2\n1,1,0\n0,1,2\n2,0,1\n", header=True)
    assert arrays["y"].tolist() == [0, 2, 1]


def test_a_class_may_be_called_average(tmp_path):
    text = "year,a,rating\n2020,1,good\n2020,5,average\n2020,9,poor\n2020,2,average\n"
    assert read(tmp_path, text)[0].contents["classes"] == {"average": 2, "good": 1, "poor": 1}


@pytest.mark.parametrize("label", ["NA", "-"])
def test_a_class_may_look_like_a_gap(tmp_path, label):
    text = f"a,region\n1,EU\n2,{label}\n3,EU\n"
    assert '`label_type="classes"`' in refusal(read, tmp_path, text).detail
    assert read(tmp_path, text, label_type="classes")[0].contents["classes"] == {"EU": 2, label: 1}


@pytest.mark.parametrize("cell", ["<0.1", "#DIV/0!"])
def test_a_bad_first_sample_is_not_taken_for_units(tmp_path, cell):
    text = f"a,label\n{cell},cat\n1,dog\n2,cat\n3,dog\n"
    assert f"Line 2 has '{cell}'" in refusal(read, tmp_path, text).detail


@pytest.mark.parametrize("labels", [("Doe, J", "Roe, K"), ("cod, old, x", "eel, new, y")])
def test_commas_in_labels_do_not_hide_the_tabs(tmp_path, labels):
    text = "a\tlabel\n" + "".join(f"{n}\t{labels[n % 2]}\n" for n in range(8))
    table, arrays = read(tmp_path, text)
    assert (table.classes, arrays["x"].ravel().tolist()) == (labels, list(range(8)))


def test_formulas_that_were_never_calculated_are_not_empty_cells(tmp_path):
    rows = [[n, n + 1, f"=A{n}+B{n}"] for n in range(1, 6)]
    assert "formulas without their values" in refusal(read, tmp_path, workbook(data=rows)).detail
