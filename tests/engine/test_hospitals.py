import re
import tomllib
from importlib.resources import files

import pytest

from tira_engine import TiraError, read_labels

MSK = "Memorial Sloan Kettering Cancer Center"
IGC = "International Genomics Consortium"
CHRISTIANA = "Christiana Healthcare"


@pytest.fixture
def labels(tmp_path):
    def read(header, *rows):
        path = tmp_path / "labels.csv"
        lines = [f"msi,{header}", *(f"MSS,{row}" for row in rows)]
        path.write_text("\n".join(lines), encoding="utf-8")
        return read_labels(path)

    return read


@pytest.fixture
def hospitals(labels):
    return lambda *lines: [patient.hospital for patient in labels(*lines).patients.values()]


@pytest.mark.parametrize(
    ("codes", "institution"),
    [
        ("AA AG aa", "Indivumed"),
        ("A6 AF L7", CHRISTIANA),
        ("CM 13 2A", MSK),
        ("01 AJ WZ", IGC),
        ("NA 12", "Duke University"),
        ("00", "TCGA site 00"),
    ],
)
def test_barcodes_are_grouped_by_institution(hospitals, codes, institution):
    ids = [f"TCGA-{code}-000{number}-01Z" for number, code in enumerate(codes.split())]
    assert hospitals("patient", *ids) == [institution] * len(ids)


@pytest.mark.parametrize("column", ["hospital", "Centre", "Institution", "Tissue Source Site"])
def test_names_win_over_the_barcode_and_the_column_of_codes(hospitals, column):
    header = f"patient,Tissue Source Site Code,{column}"
    rows = ["TCGA-AA-0001,AA,North", "TCGA-AG-0002,AG,South"]
    assert hospitals(header, *rows) == ["North", "South"]


def test_a_hospital_column_may_divide_a_site_and_wins_over_other_names(hospitals):
    header = "patient,Tissue Source Site,center,hospital"
    rows = ["TCGA-AA-0001,Indivumed,X,North", "TCGA-AA-0002,Indivumed,X,South"]
    assert hospitals(header, *rows) == ["North", "South"]


def test_site_names_that_contradict_the_codes_are_ignored_with_a_note(labels):
    rows = ["TCGA-AA-0001,MSKCC", "TCGA-AA-0002,UNC", "TCGA-CM-0003,Indivumed"]
    read = labels("patient,Tissue Source Site", *rows)
    assert [patient.hospital for patient in read.patients.values()] == ["Indivumed"] * 2 + [MSK]
    assert "Column Tissue Source Site is ignored" in read.notes[-1]


def test_a_column_of_codes_is_grouped_without_barcodes(hospitals):
    cells = ["AA", "ag", "01", "1", "1.0", "NA", "00", "0A", "", "n/a"]
    rows = [f"P{number},{cell}" for number, cell in enumerate(cells)]
    assert hospitals("patient,TISSUE_SOURCE_SITE_CODE", *rows) == [
        *("Indivumed", "Indivumed", IGC, IGC, IGC, "Duke University"),
        *("TCGA site 00", "TCGA site 0A", None, None),
    ]


@pytest.mark.parametrize("column", ["hospital", "Tissue Source Site Code"])
def test_barcodes_tell_the_site_na_from_a_blank(hospitals, column):
    rows = ["TCGA-NA-0001,NA", "TCGA-AA-0002,NA", "P3,NA"]
    assert hospitals(f"patient,{column}", *rows) == ["Duke University", "Indivumed", None]


@pytest.mark.parametrize("column", ["hospital", "tissue_source_site"])
def test_codes_in_a_column_of_names_are_grouped_for_tcga_patients(hospitals, column):
    rows = ["TCGA-AA-0001,AA", "TCGA-AG-0002,ag", "TCGA-01-0003,1", "TCGA-CM-0004,AF", "P5,AA"]
    found = hospitals(f"patient,{column}", *rows)
    assert found == ["Indivumed", "Indivumed", IGC, CHRISTIANA, "AA"]


@pytest.mark.parametrize("prefix", ["P", "TCGA-AA-000"])
def test_a_tables_own_short_ids_are_kept(hospitals, prefix):
    own = ["AA", "AG", "01", "1", "H1", "H4"]
    rows = [f"{prefix}{number},{name}" for number, name in enumerate(own)]
    assert hospitals("patient,hospital", *rows) == own


def test_a_blank_joins_the_named_rows_of_its_institution(hospitals):
    rows = ["TCGA-AA-0001,Hamburg", "TCGA-AG-0002,", "TCGA-A6-0003,", "P4,"]
    assert hospitals("patient,hospital", *rows) == ["Hamburg", "Hamburg", CHRISTIANA, None]


def test_the_gdcs_spellings_are_one_hospital(hospitals):
    rows = ["TCGA-CM-0001,MSKCC", "TCGA-13-0002,Memorial Sloan-Kettering", "TCGA-2A-0003,"]
    assert hospitals("patient,hospital", *rows) == [MSK] * 3


def test_case_and_spacing_do_not_make_another_hospital(hospitals):
    rows = ["P1,St Mary", "P1,ST  MARY", "P2,stmary", "P3,1.1", "P4,11"]
    assert hospitals("patient,hospital", *rows) == ["St Mary", "St Mary", "1.1", "11"]


def test_a_patients_rows_may_be_blank_but_may_not_disagree(hospitals):
    rows = ["TCGA-AA-0001-01,", "TCGA-AA-0001-02,North", "TCGA-AA-0002,South"]
    assert hospitals("patient,hospital", *rows) == ["North", "South"]
    with pytest.raises(TiraError, match="conflicting values for hospital"):
        hospitals("patient,hospital", "TCGA-AA-0001,North", "TCGA-AA-0001,South")


def test_the_list_of_sites_has_each_code_once():
    text = files("tira_engine.cohorts").joinpath("tcga_sites.toml").read_text(encoding="utf-8")
    sites = tomllib.loads(text)
    codes = " ".join(sites["codes"].values()).split()
    assert len(codes) == len(set(codes)) == 830
    assert all(re.fullmatch("[A-Z0-9]{2}", code) for code in codes)
    assert set(sites["spellings"]) <= set(sites["codes"])
