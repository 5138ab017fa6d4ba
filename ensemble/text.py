"""Text from users and samples, made safe to show."""


def printable(text: str) -> str:
    r"""`text` with control codes, direction marks and undecodable bytes written as escapes, such as \x1b."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text).replace(r"\udc", r"\x")


def inert(text: str) -> str:
    """Text that no spreadsheet takes for a formula, even one that splits cells at semicolons."""
    parts = printable(text).split(";")
    return ";".join(f"'{part}" if part.lstrip(' "').startswith(tuple("=+-@")) else part for part in parts)
