"""7z. py7zr reads the header and decodes; we go through the blocks, so that a bad one costs only itself."""

import io
import zlib
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Any

from py7zr import SevenZipFile
from py7zr.archiveinfo import HeaderStreamsInfo, SignatureHeader
from py7zr.compressor import SevenZipDecompressor

from ensemble.errors import SampleError
from ensemble.evidence.archives.contents import Contents, damaged, locked, unsupported
from ensemble.evidence.archives.streams import PIECE

_START = 32
_ENCODED_HEADER = b"\x17"
_HEADER_PER_ENTRY = 1024

# Method identifiers, from 7-Zip's Methods.txt.
_AES = "06f10701"
_FILTERS = {"00", "03", "03030103", "03030205", "03030401", "03030501", "03030701", "03030805"}
_LZMA = {"21", "030101"}
# Each compressor, and how much it is fed at once: the Deflate decoders take no limit on their output.
_FEEDS = dict.fromkeys([*_LZMA, "040202", "030401", "04f71101"], PIECE) | {"040108": 2**14, "040109": 2**10}
_MISSING = {"0303011b": "the BCJ2 filter", "0a": "the ARM64 filter", "0b": "the RISC-V filter"}
_MOST_KEY_ROUNDS = 20  # as a power of two; 7-Zip uses 19


def read(data: bytes, contents: Contents) -> None:
    start = SignatureHeader.retrieve(io.BytesIO(data))
    header_start = _START + start.nextheaderofs
    header_end = header_start + start.nextheadersize
    if header_end > len(data):
        raise damaged("it is cut short, or is one part of several")
    used = [(0, _START), (header_start, header_end)]
    is_encrypted, header_size = False, start.nextheadersize
    if data.startswith(_ENCODED_HEADER, header_start, header_end):
        packed = HeaderStreamsInfo.retrieve(io.BytesIO(data[header_start + 1 : header_end]))
        (block,) = packed.unpackinfo.folders
        if refusal := _refusal(block):
            raise refusal
        if not _methods(block) <= {_AES, *_LZMA, *_FILTERS}:
            raise unsupported("an unusual compression of its header")
        is_encrypted, header_size = _AES in _methods(block), max(block.unpacksizes)
        used.append(_extent(packed.packinfo))
    if header_size > _HEADER_PER_ENTRY * (contents.entries_left + 64):
        raise contents.too_many()

    header = _header(data, is_encrypted, contents) if header_size else None
    files = header.files_info.files if header and header.files_info else []
    if header and header.main_streams:
        used.append(_extent(header.main_streams.packinfo))
        _read_blocks(data, header.main_streams, contents)
    for file in files:
        if not file["emptystream"]:
            if not file.get("folder"):
                contents.add(file["filename"], damaged("a member has no data"))
        elif file.get("attributes") is None or file["attributes"] & 0x10:
            contents.count_entry()
        else:
            contents.add(file["filename"], b"")
    end = 0
    for first, last in [*sorted(used), (len(data), len(data))]:
        contents.add_stray(data, end, first)
        end = max(end, last)


def _extent(packed: Any) -> tuple[int, int]:
    return _START + packed.packpos, _START + packed.packpos + sum(packed.packsizes)


def _header(data: bytes, is_encrypted: bool, contents: Contents) -> Any:
    if not is_encrypted:
        return SevenZipFile(io.BytesIO(data)).header
    for password in contents.passwords:
        try:
            header = SevenZipFile(io.BytesIO(data), password=password).header
        except Exception:  # A wrong password shows only as a header that makes no sense.
            continue
        if header.files_info:
            contents.prefer(password)
            return header
    raise locked()


def _methods(block: Any) -> set[str]:
    return {coder["method"].hex() or "00" for coder in block.coders}


def _refusal(block: Any) -> SampleError | None:
    for method in sorted(_methods(block) - {_AES, *_FILTERS, *_FEEDS}):
        return unsupported(_MISSING.get(method, f"the 7z method {method}"))
    if sum(coder["method"].hex() in _FEEDS for coder in block.coders) > 1:
        return unsupported("one compression inside another")
    if any(key[0] & 0x3F > _MOST_KEY_ROUNDS for key in _key_settings(block)):
        return unsupported("an unusually slow key derivation")
    return None


def _key_settings(block: Any) -> list[bytes]:
    return [coder["properties"] for coder in block.coders if coder["method"].hex() == _AES]


def _read_blocks(data: bytes, streams: Any, contents: Contents) -> None:
    blocks, packed = streams.unpackinfo.folders, streams.packinfo
    # A block takes the packed streams that none of its own coders feeds.
    counts = (sum(coder["numinstreams"] for coder in block.coders) - len(block.bindpairs) for block in blocks)
    edges = [_START + packed.packpos + packed.packpositions[at] for at in accumulate(counts, initial=0)]
    for block, start, end in zip(blocks, edges, edges[1:], strict=False):
        files = list(block.files or [])
        if sum(file.uncompressed for file in files) != block.get_unpack_size():
            contents.note(damaged("a block holds data that belongs to no member"))
        files, beyond = files[: contents.entries_left], files[contents.entries_left :]
        refusal = _refusal(block)
        outcomes = [refusal] * len(files) if refusal else _open_block(data[start:end], block, files, contents)
        for file, outcome in zip(files, outcomes, strict=True):
            contents.add(file.filename, outcome)
        if beyond:
            raise contents.too_many()


def _open_block(
    packed: bytes, block: Any, files: list[Any], contents: Contents
) -> Sequence[bytes | Exception]:
    is_encrypted = _AES in _methods(block)
    before = least = contents.size_left
    for password in contents.passwords if is_encrypted else [""]:
        contents.size_left = before  # A wrong password must not use up the right one's room.
        outcomes: list[bytes | Exception] = []
        try:
            outcomes.extend(_outcomes(packed, block, files, password, contents))
        except Exception as error:
            is_opened = any(isinstance(outcome, bytes) and outcome for outcome in outcomes)
            if is_encrypted and not is_opened and not isinstance(error, MemoryError):
                least = min(least, contents.size_left)
                continue
            outcomes += [error.with_traceback(None)] * (len(files) - len(outcomes))
        if is_encrypted:
            contents.prefer(password)
        return outcomes
    contents.size_left = least
    return [locked()] * len(files)


def _outcomes(
    packed: bytes, block: Any, files: list[Any], password: str, contents: Contents
) -> Iterator[bytes | Exception]:
    """A block is one stream: to reach a member, those before it must be expanded, refused ones too."""
    feed = min(_FEEDS.get(method, PIECE) for method in _methods(block))
    decoder = SevenZipDecompressor(block.coders, len(packed), block.unpacksizes, block.crc, password, feed)
    source, skipped = io.BytesIO(packed), 0
    for file in files:
        size = file.uncompressed
        if size < 0:
            raise damaged("a member's size is negative")
        if refusal := contents.refusal(size) or (skipped + size > contents.size_left and contents.too_much()):
            skipped += size
            yield refusal
            continue
        for piece in _pieces(decoder, source, skipped):
            contents.spend(len(piece))
        skipped = 0
        content = contents.gather(_pieces(decoder, source, size))
        if file.crc32 not in (None, zlib.crc32(content)):
            raise damaged("a member does not match its checksum")
        yield content


def _pieces(decoder: SevenZipDecompressor, source: io.BytesIO, size: int) -> Iterator[bytes]:
    while size > 0:
        consumed = decoder.consumed
        piece = decoder.decompress(source, min(size, PIECE))
        if not piece and decoder.consumed == consumed:
            raise damaged("its compressed data is cut short")
        size -= len(piece)
        yield piece
