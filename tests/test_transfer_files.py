"""`transfer` on tables, and into files."""

import csv
import gzip
import io
import json
import os
import select
import signal
import sys
import threading

import pyarrow.parquet
import pytest

from sst_jax.cli import batching
from sst_jax.cli.output import open_output

TEXTS = ["The soup was cold.", "", "The waiter was rude.\nThe tea was bad."]
RECORDS = [{"id": f"00{i}", "note": "cold", "said": text} for i, text in enumerate(TEXTS)]


@pytest.fixture
def transfer(command, tiny_run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda flags: command(
        "transfer", "--model", tiny_run, "--to", "positive", *flags.split()
    )


def write_csv(path):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([RECORDS[0], *(record.values() for record in RECORDS)])


FORMATS = {
    "csv": (write_csv, lambda path: list(csv.DictReader(io.StringIO(path.read_text())))),
    "jsonl": (
        lambda path: path.write_text("\n".join(map(json.dumps, RECORDS))),
        lambda path: [json.loads(line) for line in path.read_text().splitlines()],
    ),
    "parquet": (
        lambda path: pyarrow.parquet.write_table(pyarrow.Table.from_pylist(RECORDS), path),
        lambda path: pyarrow.parquet.read_table(path).to_pylist(),
    ),
}


@pytest.mark.parametrize("suffix", FORMATS)
def test_one_column_is_rewritten_in_place(transfer, model, tmp_path, monkeypatch, suffix):
    monkeypatch.setattr(batching, "_BATCH_ITEMS", 2)
    (write, read), path = FORMATS[suffix], tmp_path / f"a.{suffix}"
    write(path)
    path.chmod(0o600)
    assert transfer(f"--input {path.name} --column said --output {path.name}")[:2] == (0, "")
    rewrites = model.transfer(TEXTS, "positive")
    assert rewrites != TEXTS and path.stat().st_mode & 0o777 == 0o600
    assert read(path) == [r | {"said": text} for r, text in zip(RECORDS, rewrites, strict=True)]


def test_a_failure_leaves_the_existing_output_unchanged(transfer, tmp_path, monkeypatch):
    monkeypatch.setattr(batching, "_BATCH_ITEMS", 2)
    (tmp_path / "in.txt").write_bytes(b"the soup was cold .\n" * 3 + b"caf\xe9\n")
    (tmp_path / "out.txt").write_text("earlier")
    status, _, err = transfer("--input in.txt --output out.txt")
    assert status == 1 and "in.txt, line 4" in err
    assert (tmp_path / "out.txt").read_text() == "earlier" and len(list(tmp_path.iterdir())) == 2


@pytest.fixture
def negative(model):
    """A sentence that the model changes, and its rewrite."""
    rewrite = model.transfer(TEXTS[0], "positive")
    assert rewrite != TEXTS[0]
    return TEXTS[0], rewrite


@pytest.mark.parametrize(
    ("name", "template", "encoding"),
    [
        ("a.txt", "\ufeff{0}\r\n\r\n{0}\n{0}\r{0}", "utf-8"),
        ("a.txt", "{0}\r\n€\r\n", "cp1252"),
        ("a.txt", "id\treview\tstars\r\n1002\t{0}\tbad café\r\n", "utf-16"),
        ("a.dat", "id,review\nbad,{0}\n", "utf-8"),
        ("a.json", '[{{"text": "{0}"}},\n {{"text": true}}, {{"text": 1}}]', "utf-8"),
        ("a.csv", "id,review\n1,{0}\nid,review\n2,N/A\n3,null\n4,NaN\n5, None\n", "utf-8"),
        ("a.tsv", 'text\n{0}\n#DIV/0!\n<NA>\n=IF(A1,"bad soup","rude staff")\n', "utf-8"),
    ],
)
def test_output_differs_from_input_only_in_the_prose(
    transfer, tmp_path, negative, name, template, encoding
):
    before, after = (template.format(text).encode(encoding) for text in negative)
    (tmp_path / name).write_bytes(before)
    flags = f"--input {name} --output out-{name} --encoding {encoding} --from negative"
    assert transfer(flags)[0] == 0
    assert (tmp_path / f"out-{name}").read_bytes() == after


def test_a_compressed_file_is_rewritten_in_place(transfer, tmp_path, negative):
    (path := tmp_path / "a.csv.gz").write_bytes(gzip.compress(f"text\n{negative[0]}\n".encode()))
    transfer("--input a.csv.gz --output a.csv.gz")
    assert gzip.decompress(path.read_bytes()).decode() == f"text\n{negative[1]}\n"


def test_tab_separated_rows_without_a_header_require_a_flag(transfer, tmp_path):
    (tmp_path / "a.txt").write_text("1\t!!!\t1\n2\t???\t2\n")
    status, out, err = transfer("--input a.txt")
    assert (status, out) == (1, "") and "--column" in err and "--lines" in err
    assert transfer("--input a.txt --lines")[:2] == (0, "1\t!!!\t1\n2\t???\t2\n")


def test_a_read_only_file_and_a_runs_file_are_not_replaced(transfer, tmp_path, tiny_run):
    (path := tmp_path / "out.txt").write_text("earlier")
    path.chmod(0o444)
    for target, message in (path, "read-only"), (tiny_run / "run.json", "belongs to the run"):
        before = target.read_bytes()
        status, _, err = transfer(f"!!! --output {target}")
        assert status == 1 and message in err and target.read_bytes() == before


def test_a_piped_line_is_answered_before_the_next_arrives(transfer, tmp_path, negative):
    for name in "in", "out":
        os.mkfifo(tmp_path / name)
    received = []

    def run_client():
        with (tmp_path / "in").open("w") as requests, (tmp_path / "out").open() as responses:
            for text in negative[0], "!!!":
                print(text, file=requests, flush=True)
                if select.select([responses], [], [], 60)[0]:
                    received.append(responses.readline())

    (client := threading.Thread(target=run_client, daemon=True)).start()
    assert transfer("--input in --output out")[0] == 0
    client.join()
    assert received == [f"{negative[1]}\n", "!!!\n"]


def test_sigterm_leaves_no_temporary_file(tmp_path):
    with pytest.raises(SystemExit) as exit_info, open_output(tmp_path / "out.txt") as out:
        out.write(b"partial")
        signal.raise_signal(signal.SIGTERM)
    assert exit_info.value.code == 128 + signal.SIGTERM and not list(tmp_path.iterdir())
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


def test_output_follows_a_symlink(transfer, tmp_path):
    (tmp_path / "link").symlink_to("real.txt")
    transfer("!!! --output link")
    assert (tmp_path / "link").is_symlink() and (tmp_path / "real.txt").read_text() == "!!!\n"


def test_output_to_a_stream_appends(transfer, tmp_path):
    assert transfer("!!! --output -")[1] == "!!!\n"
    with (tmp_path / "log").open("a") as log:
        print("earlier", file=log, flush=True)
        transfer(f"!!! --output /dev/fd/{log.fileno()}")
    assert (tmp_path / "log").read_text() == "earlier\n!!!\n"


def test_a_terminal_gets_no_control_characters(transfer, tmp_path, monkeypatch):
    (tmp_path / "a.tsv").write_text('text\tnote\r\n"!!!\t\x1b[2J\r\n')
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    out = transfer("--input a.tsv --table.unquoted")[1]
    assert out == 'text    note\n"!!!    \\x1b[2J\n'


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--input a.csv --output b.csv", "--column. The columns are: 'id', 'note', 'said'"),
        ("--input a.csv --column said --output b.jsonl", "the output is CSV"),
        ("--input a.csv --column said --output missing/b.csv", "cannot write missing/b.csv"),
        ("--input a.parquet", "--output"),
        ("text --column said", "--column needs"),
        ("--input a.csv --output b.xlsx", "give --output a .csv"),
        ("--input a.xlsx", "save it as CSV"),
        ("--input a.csv --encoding latin-99", "unknown encoding"),
    ],
)
def test_invalid_flags_print_an_error_and_write_no_file(transfer, tmp_path, flags, message):
    write_csv(tmp_path / "a.csv")
    status, out, err = transfer(flags)
    assert (status, out) == (1, "") and message in err and len(list(tmp_path.iterdir())) == 1


def test_a_gzip_header_names_the_output(tmp_path):
    with open_output(path := tmp_path / "new.csv.gz") as file:
        file.write(b"text")
    assert path.read_bytes()[10:].startswith(b"new.csv\0")
