import codecs

import pytest

from opbench_tasks.base.text_files import read_text

TEXT = "Größe: 5 µs €\nend\n"


@pytest.mark.parametrize(
    "data",
    [
        *(TEXT.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        codecs.BOM_UTF32_BE + TEXT.encode("utf-32-be"),
        codecs.BOM_UTF8 + TEXT.encode("cp1252"),
        TEXT.replace("\n", "\r\r\n").replace("end", "\ufeffend").encode(),
    ],
    ids=lambda _: "",
)
def test_every_encoding_gives_the_same_text(tmp_path, data):
    (tmp_path / "file").write_bytes(data)
    assert read_text(tmp_path / "file", 1) == TEXT


def test_bytes_of_no_encoding_cost_only_themselves(tmp_path):
    (tmp_path / "file").write_bytes(b"# Name: a\n\x81\x8d\xff\x90 noise\nTime : 2.5\n")
    lines = read_text(tmp_path / "file", 1).split("\n")
    assert (lines[0], lines[2]) == ("# Name: a", "Time : 2.5")
