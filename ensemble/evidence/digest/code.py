"""The first instructions at the entry point."""

import capstone
import pefile

MOST_INSTRUCTIONS = 32
_PER_LINE = 8
_MODES = {
    0x14C: (capstone.CS_ARCH_X86, capstone.CS_MODE_32),
    0x8664: (capstone.CS_ARCH_X86, capstone.CS_MODE_64),
    0x1C4: (capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB),
    0xAA64: (capstone.CS_ARCH_ARM64, capstone.CS_MODE_ARM),
}
_JUMPS = {"jmp", "b", "b.w"}
_ENDS = {*_JUMPS, "ret", "br", "bx"}


def entry_lines(pe: pefile.PE) -> list[str]:
    """Follows direct jumps, since many entry points are only one. Addresses are relative to the image."""
    address: int | None = pe.OPTIONAL_HEADER.AddressOfEntryPoint
    if not address or pe.FILE_HEADER.Machine not in _MODES:
        return []
    architecture, mode = _MODES[pe.FILE_HEADER.Machine]
    decoder = capstone.Cs(architecture, mode)
    if architecture == capstone.CS_ARCH_ARM:
        address &= ~1  # the low bit only says "Thumb"
    listing: dict[int, str] = {}
    while address is not None and address not in listing and len(listing) < MOST_INSTRUCTIONS:
        start, address = address, None
        wanted = MOST_INSTRUCTIONS - len(listing)
        for at, _, mnemonic, operands in decoder.disasm_lite(_code_at(pe, start), start, wanted):
            listing[at] = f"{mnemonic} {operands}".strip()
            if mnemonic in _JUMPS and operands.lstrip("#").startswith("0x") and ":" not in operands:
                address = int(operands.lstrip("#"), 16)
            if mnemonic in _ENDS:
                break
    starts, texts = list(listing), list(listing.values())
    lines = [
        f"{starts[n]:#x}: {'; '.join(texts[n : n + _PER_LINE])}" for n in range(0, len(texts), _PER_LINE)
    ]
    return lines or ["the entry point holds no valid instruction"]


def _code_at(pe: pefile.PE, address: int) -> bytes:
    try:
        return bytes(pe.get_data(address, 15 * MOST_INSTRUCTIONS))
    except pefile.PEFormatError:
        return b""
