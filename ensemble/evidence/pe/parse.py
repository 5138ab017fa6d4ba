"""Reads a PE file's headers and tables."""

import pefile

from ensemble.errors import SampleError
from ensemble.evidence.pe.counts import ByteCounts


class Image(pefile.PE):  # type: ignore[misc]
    def __init__(self, data: bytes) -> None:
        super().__init__(data=data, fast_load=True)
        self.full_load()
        self.counts = ByteCounts(data)
        shares = self.counts.histogram / len(data)
        if shares[0] > 0.5 or shares[1:].max() > 0.15:
            self.get_warnings().append("Byte 0x.. makes up much of the file's contents.")
        self.imports = {
            entry.dll.decode(): [
                each.name.decode() if each.name else f"{entry.dll.decode()}:ordinal{each.ordinal}"
                for each in entry.imports
            ]
            for entry in getattr(self, "DIRECTORY_ENTRY_IMPORT", [])
        }
        symbols = self.DIRECTORY_ENTRY_EXPORT.symbols if hasattr(self, "DIRECTORY_ENTRY_EXPORT") else []
        self.exports = [each.name.decode() if each.name else f"ordinal{each.ordinal}" for each in symbols]
        self.rich_values = self.RICH_HEADER.values if self.RICH_HEADER else []

    def close(self) -> None:
        """There is no file to close, and pefile would run a full garbage collection."""


def parse(data: bytes) -> Image:
    try:
        return Image(data)
    except Exception as error:
        header = int.from_bytes(data[60:64], "little")
        if data[:2] == b"MZ" and len(data) < header + 1024:
            raise SampleError("The file is truncated: it ends inside its headers.", "truncated") from error
        raise SampleError(f"The file is not a well-formed PE file: {error}", "malformed") from error


def import_hash(pe: Image) -> str | None:
    return pe.get_imphash() or None


def version_info(pe: Image) -> dict[str, str]:
    return {
        key.decode(): value.decode()
        for blocks in getattr(pe, "FileInfo", [])
        for block in blocks
        for table in getattr(block, "StringTable", [])
        for key, value in table.entries.items()
    }
