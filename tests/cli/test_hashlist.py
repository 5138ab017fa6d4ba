import hashlib

import pytest

from ensemble.cli.hashlist import gather, read_list
from ensemble.errors import InputError

A, B = (hashlib.sha256(text).hexdigest() for text in (b"a", b"b"))
MD5 = hashlib.md5(b"a").hexdigest()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    "text",
    [
        f"{A}\n{B}",
        f"\r\n# From {MD5}\r\n {A.upper()} \r\n\r\n{B}  # not {MD5}\r\n",
        f"{A}  a.exe\n\\{B} *{A}.exe\n",
        f"SHA256 (a.exe) = {A}\rSHA256 (b.exe) = {B}",
        f'Our café\n\nname;md5;sha256\n"a; b.exe";{MD5};"{A}"\n;;\nname;md5;sha256\nb.exe;;{B}\n',
        f'sha256,note\r\n{A},"the ""new""\ninstaller"\r\n{B},a 5" disk\r\n',
        f"Algorithm Hash Path\n--------- ---- ----\nSHA256\t{A}\tC:\\a.exe\nSHA256\t{B}\tC:\\{A}\n",
    ],
)
def test_a_list_is_read_as_people_save_it(text, encoding):
    assert read_list(text.encode(encoding), "list") == [A, B]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{MD5}  a.exe\n{A}", "line 1, has an MD5"),
        (f"{A}\n{A[:40]}", "line 2, has an SHA-1"),
        (f"{A[1:]}\n{B}", "63 hex digits"),
        (f"{A[1:]}O\n{B}", "line 1, has no SHA-256"),
        (f"{A},{B}", "2 SHA-256s"),
        (f'sha256,note\n{A},"not to be confused with\n{B}"', "line 2, has 2 SHA-256s"),
        (f'{A}  # one,"two\n{B}  # three"\n', "line 1, has 2 SHA-256s"),
        (f"name,sha256\na,{A}\nb,\n", "line 3, has no SHA-256"),
        (f"name,sha256\na,unknown\nb,{A}", "line 2, has no SHA-256"),
        ("sha256\n", "holds no SHA-256"),
    ],
)
def test_a_doubtful_line_is_named(text, message):
    with pytest.raises(InputError, match=message):
        read_list(text.encode(), "list")


def test_a_sample_and_a_list_are_never_confused_in_silence(tmp_path, launcher):
    def take(name, data, as_files=False):
        (tmp_path / name).write_bytes(data)
        notes = []
        hashes = list(gather([str(tmp_path / name)], as_files, notes.append))
        return "itself" if hashes == [hashlib.sha256(data).hexdigest()] else hashes, notes[0].split()[0]

    assert take("list.txt", A.encode()) == ([A], "Read")
    assert take("padded.csv", A.encode() + b"\0") == ([A], "Read")
    assert take("list.txt", A.encode(), as_files=True) == ("itself", "Hashed")
    assert take("program.txt", launcher + f"\n{A}\n".encode()) == ("itself", "Hashed")
    assert take("plain.ps1", b"echo hello") == ("itself", "Hashed")
    for name, text in [
        ("script.ps1", f"# a\n{A}"),
        ("old.txt", MD5),
        ("empty.csv", ""),
        ("book.xlsx", "PK\0"),
    ]:
        with pytest.raises(InputError, match="--as-files"):
            take(name, text.encode())
    assert A not in gather([str(tmp_path)], False, print)
    with pytest.raises(InputError, match="neither"):
        list(gather([A[1:]], False, print))
