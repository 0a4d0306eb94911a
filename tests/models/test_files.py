"""Files as people really save them."""

import csv
import datetime
import io
import json
import os
import threading

import openpyxl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shotpick import Columns, DataError, ExampleFile, read_examples

TABLE = [
    ["text", "label", "lang"],
    ["Où est ma carte, s\u2019il vous plaît?", "007", "fr"],
    ['He said "no"; twice\nand left', "NA", "en"],
    ["null", "1.50", "en"],
]
ROWS = [dict(zip(TABLE[0], cells, strict=True)) for cells in TABLE[1:]]
CLEAN = [(text, label, {"lang": lang}) for text, label, lang in TABLE[1:]]


def found(path, **columns):
    return [
        (e.input, e.output, e.metadata) for e in read_examples(path, columns=Columns(**columns))
    ]


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def as_xlsx(path, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.fixture
def saved(tmp_path):
    def save(text, name="rows.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return save


TEXTS = {
    "clean.csv": as_csv(TABLE),
    "semicolons.csv": as_csv(TABLE, delimiter=";"),
    "declared.csv": "sep=;\n" + as_csv(TABLE, delimiter=";"),
    "tabs.tsv": as_csv(TABLE, delimiter="\t"),
    "tabs.txt": as_csv(TABLE, delimiter="\t"),
    "blank rows.csv": as_csv([[], *TABLE[:2], ["", "", ""], [], *TABLE[2:], [" "]]),
    "title.csv": as_csv([["Tickets, March"], ["Text", "", ""], [], *TABLE], delimiter=";"),
    "padded header.CSV": as_csv([[" Text ", "LABEL\u00a0", " lang"], *TABLE[1:]]),
    "pandas index.csv": as_csv([[n or "", *row, ""] for n, row in enumerate(TABLE)]),
    "joined.csv": as_csv(TABLE[:2]) + as_csv([TABLE[0], *TABLE[2:]]),
    "lines.jsonl": "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS),
    "lines.json": "\n".join(json.dumps(row) for row in ROWS),
    "list.json": json.dumps(ROWS, indent=2, ensure_ascii=False),
    "list.jsonl": json.dumps(ROWS),
    "wrapped.json": json.dumps({"name": "x", "data": ROWS}, indent=1),
}


def test_spaces_after_every_separator_are_no_part_of_the_values(saved):
    typed = saved('id, text, label\n1,"pear, plum", fruit\n2, "dog, cat", animal\n')
    assert found(typed) == [("pear, plum", "fruit", {}), ("dog, cat", "animal", {})]


@pytest.mark.parametrize("name", TEXTS)
def test_every_form_in_every_encoding_gives_the_clean_examples(saved, name):
    for encoding in ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"):
        for newline in ("\n", "\r\n", "\r"):
            assert found(saved(TEXTS[name].replace("\n", newline), name, encoding)) == CLEAN


def test_xlsx_and_parquet_give_the_same_examples(saved, tmp_path):
    clean = read_examples(saved(TEXTS["clean.csv"]))
    book = as_xlsx(tmp_path / "a.xlsx", notes=[["Read me"]], rows=[["Tickets"], [], *TABLE])
    pyarrow.parquet.write_table(pa.Table.from_pylist(ROWS), tmp_path / "a.parquet")
    assert read_examples(book) == read_examples(tmp_path / "a.parquet") == clean


def test_xlsx_cells_are_read_as_they_are_shown(tmp_path):
    book = openpyxl.Workbook()
    for row in (["input", "output", "day", "ok"], [12, 7, datetime.date(2024, 3, 1), True]):
        book.active.append(row)
    book.active["B2"].number_format = "000"
    book.save(tmp_path / "a.xlsx")
    assert found(tmp_path / "a.xlsx") == [("12", "007", {"day": "2024-03-01", "ok": "TRUE"})]


def test_one_of_several_sheets_must_be_chosen(tmp_path):
    book = as_xlsx(tmp_path / "a.xlsx", train=TABLE, test=TABLE[:2])
    with pytest.raises(DataError, match="choose one with --sheet"):
        found(book)
    assert found(book, sheet="Test") == CLEAN[:1]


def test_openai_chat_rows(saved):
    def turns(*pairs):
        return json.dumps({"messages": [{"role": r, "content": c} for r, c in pairs]}) + "\n"

    one = turns(
        ("system", "Be brief"), ("user", [{"type": "text", "text": "Hi"}]), ("assistant", "Yo")
    )
    several = turns(("user", "a"), ("assistant", "b"), ("user", "c"), ("assistant", "d"))
    assert found(saved(one + several, "chat.jsonl"), each_turn=False) == [
        ("Hi", "Yo", {"system": "Be brief"}),
        ("user: a\nassistant: b\nuser: c", "d", {}),
    ]


@pytest.mark.parametrize("header", ["QUESTION,Answer", "Prompt,completion", "input,Output"])
def test_usual_names(saved, header):
    assert found(saved(f"{header}\na,b")) == [("a", "b", {})]


def test_chosen_columns_and_the_special_ones(saved):
    path = saved('ID,First,second,gold,choices,note\n7,a,b,x,"[""x"", ""y""]",\n')
    (example,) = read_examples(path, columns=Columns(["first", "second"], "gold"))
    assert example.model_dump() == {
        "id": "7",
        "input": {"first": "a", "second": "b"},
        "output": "x",
        "choices": ["x", "y"],
        "metadata": {},
    }
    assert found(path, fields=["First", "second"], output="gold")[0][0] == {
        "First": "a",
        "second": "b",
    }


def test_spaces_after_commas_and_bare_quotes_in_tsv(saved):
    assert found(saved('text, label\nhi, "a, b"\n')) == [("hi", "a, b", {})]
    bare = 'text\tlabel\n"Go" he said\ta\n"open\tb\nshut"\tc\n'
    assert [row[0] for row in found(saved(bare, "a.tsv"))] == ['"Go" he said', '"open', 'shut"']


@pytest.mark.parametrize(
    ("text", "encoding", "message"),
    [
        ("text,question,label\na,b,c", "utf-8", "could be the input; choose with --input-column"),
        ("a;b\n1;2", "utf-8", r"the columns are \['a', 'b'\].*--input-column"),
        ("text,kind\n1,2", "utf-8", "--output-column"),
        ("text,label,Label\na,b,c", "utf-8", 'two columns are called "label"'),
        ("text,label\nok,a\nyes, no,b", "utf-8", "row 3: cell 3 has no header"),
        ('text,label\n"open,a\nnext,b\n', "utf-8", "row 2: has a quotation mark"),
        ("text,label\nМоя карта,да", "cp1251", "neither UTF-8 nor Windows-1252"),  # noqa: RUF001
        ("text,label\n", "utf-8", "holds no examples"),
        ("PK\x03\x04 cut off", "utf-8", "not a readable xlsx"),
        ("PAR1 cut off", "utf-8", "not a readable Parquet"),
        ("\xd0\xcf\x11\xe0", "latin-1", "save it as plain xlsx"),
    ],
)
def test_what_is_ambiguous_or_broken_is_explained(saved, text, encoding, message):
    with pytest.raises(DataError, match=rf"rows\.csv.*{message}"):
        found(saved(text, encoding=encoding))


def test_a_long_json_list_is_streamed_and_its_errors_name_the_item(saved):
    rows = [{"text": f"row {n} " + "x" * 90, "label": n} for n in range(3000)]
    text = json.dumps(rows, indent=1)
    assert [output for _, output, _ in found(saved(text, "a.json"))] == list(range(3000))
    with pytest.raises(DataError, match=r"a\.json, item 3000: is not valid JSON"):
        found(saved(text.replace("2999\n", "oops\n"), "a.json"))


def test_findings_name_their_rows_once(saved, caplog):
    test = ExampleFile(saved("text,label\nnew,x\nb,y\n", "test.csv"))
    pool = ExampleFile(saved("Title\ntext,label\na,x\n\nb,y\na,x\n,x\nc, \nb,z\n"), unseen=test)
    assert (len(list(test)), len(list(pool)), len(list(pool))) == (2, 3, 3)
    assert [message.rpartition("/")[2] for message in caplog.messages] == [
        "rows.csv: left out for an empty input or output cell: rows 7, 8",
        "rows.csv: duplicates: row 6 (of 3)",
        "rows.csv: conflicting labels (one input, different outputs): row 9 (with 5)",
        "test.csv: overlap with the pool: row 3",
    ]


def test_a_pipe_can_be_read_twice(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=[TEXTS["clean.csv"]]).start()
    file = ExampleFile(pipe)
    assert len(list(file)) == len(list(file)) == 3


CELLS = st.text(st.sampled_from(list("ab ,;\t\"'\n0é{")), min_size=1).filter(str.strip)


@given(st.lists(st.tuples(CELLS, CELLS), min_size=1, unique=True), st.sampled_from(",;"))
def test_any_cells_survive_a_csv_file(tmp_path_factory, rows, separator):
    path = tmp_path_factory.getbasetemp() / "any.csv"
    path.write_text(as_csv([("text", "label"), *rows], delimiter=separator))
    assert [row[:2] for row in found(path)] == rows


def test_a_guessed_code_page_is_shown_and_can_be_corrected(saved, caplog):
    path = saved("text,label\npaczka nie dotarła,x\n", encoding="cp1250")
    found(path)
    assert all(word in caplog.text for word in ("Windows-1252", "dotar³a", "--encoding"))
    assert found(path, encoding="cp1250") == [("paczka nie dotarła", "x", {})]
    with pytest.raises(DataError, match="--encoding klingon is unknown"):
        found(path, encoding="klingon")
