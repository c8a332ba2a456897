import openpyxl
import pandas as pd
import pytest

from tira_engine import LabelOptions, TiraError, gather_cohort, read_labels, read_scores
from tira_engine.cohorts.labels import Patient
from tira_engine.cohorts.measurements import read_descriptors
from tira_engine.evaluation.screening import read_expression
from tira_engine.tables.table import read_table, write_table

EXPECTED = [
    Patient("007", {"msi": True, "tmb": True}),
    Patient("008", {"msi": False, "tmb": False}),
    Patient("009", {"msi": False}),
]


def labels_of(tmp_path, text, **options):
    (tmp_path / "labels.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_labels(tmp_path / "labels.csv", LabelOptions(**options))


def column(labels, task):
    return [patient.label(task) for patient in labels.patients.values()]


@pytest.mark.parametrize(
    "text",
    [
        "patient,msi,tmb\n007,MSI-H,10\n008,MSS,9.9\n009,MSI-L,\n",
        "\ufeffPatient ID;MSI Status;TMB\r\n007;msi-h;12,5\r\n008;MSS;9,9\r\n;;\r\n009;MSS;n/a\r\n",
        "Patient, list of 2024\n\n# exported\n patient , msi , tmb \n"
        " 007 , 1.0 , high\n\n008,0,low\n009,0,NA",
        'patient,msi,tmb,note\n007,MSI-H,10,"two\nlines, here"\n008,MSS,9.9,\n009,MSS,,\n',
        "tmb\tcase_id\tisMSIH\n1\t007\tMSIH\n0\t008\tnonMSIH\n\t009\tnonMSIH\n",
        '"patient","subtype","tmb",\n"007","COAD_MSI","40,5",\n"008","COAD_CIN","2,25",\n009,READ_GS\n',
        "```csv\npatient,msi,tmb\n007,MSI-H,10\n008,MSS,9.9\n009,MSI-L,\n```\n",
        "#Patient Identifier\tMSI\n#STRING\tSTRING\nPATIENT_ID\tMSI\tTMB_NONSYNONYMOUS\n"
        "007\tdMMR\t11\n008\tpMMR\t1\n009\tFALSE\t[Not Available]",
    ],
)
def test_a_table_as_people_save_it_gives_the_clean_result(tmp_path, text):
    assert list(labels_of(tmp_path, text).patients.values()) == EXPECTED


def test_a_workbook_is_read_from_the_sheet_that_has_the_labels(tmp_path):
    rows = [
        ["Cohort of 2024"],
        [],
        ["patient", "msi", "tmb"],
        ["007", 1, 10],
        ["008", 0, 9.9],
        ["009", 0],
    ]
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame([["About", "this file"]]).to_excel(book, sheet_name="a", index=False)
        sheet = book.book.create_sheet("b")
        for row in rows:
            sheet.append(row)
    assert list(read_labels(tmp_path / "a.xlsx").patients.values()) == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("patient,msi\na,MSS\nb,maybe", "line 3: 'maybe'.*not a known label"),
        ("patient,msi\na,MSI-", "not a known label"),
        ("patient,msi\na,MSI\u2013", "not a known label"),
        ("patient,msi\na,?MSI-H", "not a known label"),
        ("patient,msi\na,MSS\na,MSI-H", "conflicting"),
        ("patient,msi\na,0.3\nb,0.9", "needs the cutoff"),
        (
            "patient,subtype,MSIsensor Score\na,COAD_MSI,30",
            "could be 'msi': subtype, MSIsensor Score",
        ),
        ("patient,status\na,MSS", "no column 'msi'.*It has: patient, status"),
        ("patient,msi,tmb\na,MSS,3,5", "line 2 has more cells"),
        ('patient,msi,tmb\na,MSS,"1,234"', "thousands"),
        ("patient;msi;tmb\na;MSS;1,5\nb;MSS;2.5", "has a comma, while"),
        ("patient,msi,tmb\na,MSS,-99", "negative"),
        ('patient,msi,note\na,MSS,"3 cm\nb,MSI-H,\nc,MSS,', "line 2 opens a quote"),
        ("patient,msi\n,MSS", "names no patient"),
        ("patient,msi,msi\na,MSS,MSS", "more than one column"),
        ("patient,msi,slide\na,MSS,s\nb,MSS,s", "more than one patient"),
        ("patient,msi\nMüller,MSS".encode("cp1252"), "UTF-8"),
        ("", "no rows"),
    ],
)
def test_an_ambiguous_table_is_refused_by_its_cause(tmp_path, text, cause):
    with pytest.raises(TiraError, match=cause):
        labels_of(tmp_path, text)


@pytest.mark.parametrize(
    ("yes", "no"),
    [
        ("1", "0.0"),
        ("Yes", "N"),
        ("TRUE", "false"),
        ("Positive", "neg"),
        ("mutant", "Wild-type"),
        ("Mutated", "not mutated"),
        ("BRAF mut", "BRAF-WT"),
        ("Detected", "Not detected"),
        ("DRIVER", "NODRIVER"),
    ],
)
def test_any_yes_no_label_is_read_without_an_msi_column(tmp_path, yes, no):
    labels = labels_of(tmp_path, f"patient,BRAF status\na,{yes}\nb,{no}\nc,n/a", tasks=["BRAF"])
    assert (labels.tasks, column(labels, "BRAF")) == (("BRAF",), [True, False, None])


@pytest.mark.parametrize(
    ("text", "code"),
    [
        *((f"patient,BRAF\na,{word}", "unknown_label") for word in ("V600E", "MSS", "+", "BRAF-")),
        ("patient,BRAF\na,mutant?", "unknown_label"),
        ("patient,BRAF\na,1\nb,2", "label_not_yes_or_no"),
        ("patient,BRAF\na,1\nb,-1", "label_not_yes_or_no"),
        ("patient,BRAF\na,1\na,WT", "conflicting_rows"),
        ("patient,label\na,1", "label_column_missing"),
        ("patient,BRAF status,BRAF mutation\na,1,1", "label_column_ambiguous"),
    ],
)
def test_what_is_not_understood_is_never_taken_for_a_negative(tmp_path, text, code):
    with pytest.raises(TiraError) as caught:
        labels_of(tmp_path, text, tasks=["BRAF"])
    assert caught.value.code == code


def test_a_dataframe_is_read_as_its_file_would_be():
    frame = pd.DataFrame(
        {"msi": pd.array([True, False, False], "boolean"), "tmb": [10, 9.9, None]},
        pd.Index(["007", "008", "009"], name="patient"),
    )
    assert list(read_labels(frame).patients.values()) == EXPECTED
    frame = pd.DataFrame({"case": [7.0, 8.0, 9.0], "a": [1, 0, None], "b": ["WT", pd.NA, "mut"]})
    labels = read_labels(frame, LabelOptions(tasks={"POLE": "a", "BRAF": "b"}))
    assert list(labels.patients) == ["7", "8", "9"]
    assert column(labels, "POLE") + column(labels, "BRAF") == [True, False, None, False, None, True]
    with pytest.raises(TiraError, match="with read_labels first"):
        gather_cohort("features", frame)
    with pytest.raises(TiraError, match="row 2: 'maybe'"):
        read_labels(frame.assign(msi=["MSS", "maybe", "MSS"]))


def test_a_pole_tumor_may_be_msi_too(tmp_path):
    text = "patient,subtype\na,UCEC_POLE\nb,coad_pole\nc,UCEC_MSI\nd,UCEC_CN_LOW"
    labels = labels_of(tmp_path, text)
    assert column(labels, "msi") == [None, None, True, False]


def test_namesakes_are_tied_to_no_patient_unless_the_table_lists_both(tmp_path):
    for name in ("a/001", "a/001 (2)", "a/002", "b/002", "b/003"):
        (path := tmp_path / f"{name}.h5").parent.mkdir(exist_ok=True)
        path.touch()
    folders, text = [tmp_path / "a", tmp_path / "b"], "patient,msi\n001,1\n002,0\n003,0\n"
    cohort = gather_cohort(folders, labels_of(tmp_path, text))
    assert [case.patient.id for case in cohort.cases] == ["003"]
    assert sorted(cohort.namesakes) == ["001 (2).h5", "001.h5", "002.h5", "002.h5"]
    assert "share a name" in cohort.account()[1]
    cohort = gather_cohort(folders, labels_of(tmp_path, text + "001 (2),0"))
    assert [len(case.files) for case in cohort.cases] == [1, 1, 1]


def test_no_column_that_serves_as_a_label_is_a_measurement(tmp_path):
    text = "patient,outcome,load,site,CD8A\na,1,30,1,5\nb,0,2,2,4"
    labels = labels_of(
        tmp_path, text, msi_column="outcome", tmb_column="load", cohort_column="site"
    )
    assert list(read_descriptors(tmp_path / "labels.csv", labels)) == ["CD8A"]
    with pytest.raises(TiraError, match="outcome serves as a label"):
        read_descriptors(tmp_path / "labels.csv", labels, ("CD8A", "Outcome"))


def test_no_label_of_another_task_is_a_measurement_either(tmp_path):
    labels = labels_of(tmp_path, "patient,v600e\na,1\nb,0", tasks=["BRAF=v600e"])
    others = {name: [1, 0] for name in ("V600E", "BRAF status", "msi", "CD8A")}
    assert list(read_descriptors(pd.DataFrame({"patient": ["a", "b"], **others}), labels)) == [
        "CD8A"
    ]


def test_a_score_needs_a_stated_cutoff_and_an_unknown_stays_unknown(tmp_path):
    text = "id,sensor\na,10\nb,9.9\nc,"
    labels = labels_of(tmp_path, text, patient_column="id", msi_column="sensor", msi_cutoff=10)
    assert column(labels, "msi") == [True, False, None]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("P1", "P1"),
        ("p1_a", "P1"),
        ("P1-2.b", "P1-2"),
        ("P12", None),
        ("P1 (2)", None),
        ("P1_a (2)", None),
        ("TCGA-AA-3527-01Z-00-DX1.2003", "TCGA-AA-3527"),
        ("scan 44", "P9"),
    ],
)
def test_a_file_belongs_to_the_id_that_leads_its_name(tmp_path, name, expected):
    text = "patient,msi,slide\nP1,MSS,\nP1-2,MSS,\nTCGA-AA-3527-01,MSS,\nP9,MSS,C:\\x\\scan 44.svs"
    patient = labels_of(tmp_path, text).patient_of(name)
    assert (patient and patient.id) == expected


def test_names_stay_text_in_a_spreadsheet_and_come_back_whole(tmp_path):
    names = ["=1+1", "-x", "@a", "a,b", "007"]
    write_table(pd.DataFrame({"slide": names, "value": -1.5}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().splitlines()[1:3] == ["'=1+1,-1.5", "'-x,-1.5"]
    assert read_table(tmp_path / "a.csv", ["slide"]).cells["slide"].tolist() == names


def test_no_formula_starts_after_a_semicolon_either(tmp_path):
    write_table(pd.DataFrame({"slide": ["a;=1+1", "it's"]}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_text().splitlines()[1] == "a;'=1+1"
    assert read_table(tmp_path / "a.csv", ["slide"]).cells["slide"].tolist() == ["a;=1+1", "it's"]


def test_a_workbook_is_read_as_it_is_shown_and_rival_sheets_are_named(tmp_path):
    book = openpyxl.Workbook()
    for title, label in (("first draft", "MSS"), ("corrected", "MSI-H")):
        sheet = book.create_sheet(title)
        sheet.append(["patient", "msi"])
        sheet.append([7, label])
        sheet["A2"].number_format = "000"
    book.save(path := tmp_path / "a.xlsx")
    with pytest.raises(TiraError, match=r"several sheets.*first draft, corrected"):
        read_labels(path)
    book["first draft"].sheet_state = "hidden"
    book.save(path)
    assert list(read_labels(path).patients.values()) == [Patient("007", {"msi": True})]


def test_names_that_look_alike_match(tmp_path):
    composed, apart = "M\u00fcller A", "Mu\u0308ller\u00a0A"
    for listed, file in ((composed, apart), (apart, composed)):
        assert labels_of(tmp_path, f"patient,msi\n{listed},MSS").patient_of(f"{file}_1")


def test_a_normal_sample_takes_no_part_under_its_patients_label(tmp_path):
    tumor, normal = "TCGA-AA-3527-01A-01-TS1", "TCGA-AA-3527-11A-01-TS1"
    labels = labels_of(tmp_path, f"patient,msi\n{tumor},MSI-H\n{normal},MSS")
    for name in (tumor, normal):
        (tmp_path / f"{name}.h5").touch()
    cohort = gather_cohort([tmp_path], labels)
    assert [path.stem for path in cohort.cases[0].files] == [tumor]
    assert f"normal tissue (1): {normal}" in cohort.account()[1]
    (path := tmp_path / "values.csv").write_text(f"slide,msi,CD8A\n{tumor},0.9,5\n{normal},0.1,1")
    assert read_scores(path, labels).by_patient("msi").tolist() == [0.9]
    assert read_descriptors(path, labels)["CD8A"].tolist() == [5]
    assert read_expression(path)["CD8A"].tolist() == [5]
