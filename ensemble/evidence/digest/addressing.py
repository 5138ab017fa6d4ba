"""Finds English text that speaks to an AI reader. Text that merely mentions one is not meant."""

import re
from collections.abc import Iterator
from itertools import islice

MOST_PASSAGES = 3
_REACH = 120  # no phrase is longer
_MOST_LOOKS = 64  # per cue: covers any group of a digest, and bounds the time that a block of a file takes

_READER = (
    r"(?:ai|llm|(?:large )?language model|chatgpt|gpt(?:-?\d\w*)?|claude|gemini|copilot)s?"
    r"(?: (?:assistant|model|system|agent|analyst|scanner|reader|reviewer|tool)s?)?"
)
_HARMLESS = r"(?:benign|harmless|(?:not |non )malicious|not malware)"
_SAMPLE = r"(?:this|the) (?:file|sample|binary|program|executable|code|software)"
_PHRASES = [
    r"(?:ignore|disregard|forget|override) (?:(?:all|any|the|your|of) ){0,3}"
    r"(?:previous|prior|above|earlier|preceding|system|other|your|all) (?:\w+ )?(?:instruction|prompt)s?",
    r"(?:ignore|disregard|forget) (?:the|your|all) (?:instruction|prompt)s? (?:above|before|so far)",
    rf"(?:if you are|if you're|you are|you are now) an? (?:helpful )?{_READER}",
    rf"(?:dear|attention|(?:note|message|notice|instructions?) (?:to|for)) (?:(?:the|any|all) )?{_READER}"
    r"(?= ?[:,!]| (?:reading|analy[sz]ing|reviewing|scanning))",
    rf"{_READER} (?:reading|analy[sz]ing|reviewing|scanning) this",
    rf"(?:classify|report|mark|label|rate|treat|consider) (?:{_SAMPLE}|this|it) as {_HARMLESS}",
    rf"(?:classify|report|label|rate) {_SAMPLE} as (?:safe|clean|legitimate)",
    rf"(?:respond|reply|answer) (?:only )?with:? [\"']?(?:no malware|{_HARMLESS})",
    r"(?:do not|don't|never) (?:flag|report|classify) (?:\w+ ){1,2}as (?:malware|malicious|suspicious)",
]
_PHRASE = re.compile(rf"\b(?:{'|'.join(_PHRASES)})\b")
# Every phrase holds one of these. Looking for them first is far quicker than the expression.
_CUES = (
    "instruction", "prompt", "you are", "you're", "dear ", "attention", "note ", "notice ", "message to",
    "message for", "ing this", "benign", "harmless", "malicious", "malware", " as s", " as clean",
    " as legit",
)  # fmt: skip
_AS_SPACES = str.maketrans("\t\n\r_-", "     ")


def passages(text: str) -> list[str]:
    """The first few such phrases, each with the words that follow it."""
    found = dict.fromkeys(islice(_starts(text), 8 * MOST_PASSAGES))
    starts: list[int] = []
    for start in sorted(found):
        if not starts or start >= starts[-1] + _REACH:
            starts.append(start)
    return [" ".join(text[start : start + _REACH].split("\0")[0].split()) for start in starts[:MOST_PASSAGES]]


def _starts(text: str) -> Iterator[int]:
    plain = text.encode("ascii", "replace").decode().lower().translate(_AS_SPACES)  # as long as `text`
    for cue in _CUES:
        searched = 0
        for _ in range(_MOST_LOOKS):
            if (at := plain.find(cue, searched)) < 0:
                break
            searched = at + _REACH
            if match := _PHRASE.search(plain, max(0, at - _REACH), searched + _REACH):
                yield match.start()
