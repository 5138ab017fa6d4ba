"""Reports of files that do not exist."""

import hashlib

from ensemble.report import Analysis, Facts, Report, Vote


def sha256(seed):
    return hashlib.sha256(str(seed).encode()).hexdigest()


def report(seed, probability=0.1, *, import_hash=None, llm=None, **changes):
    verdict = "malicious" if probability >= 0.95 else "suspicious" if probability >= 0.5 else "benign"
    votes = [Vote(name="trees", status="ok", probability=probability, weight=1)]
    if llm is not None:
        analysis = Analysis(model="m", input_tokens=100, output_tokens=10, cost=0.25)
        votes.append(Vote(name="openai", status="ok", probability=llm, analysis=analysis))
    return Report(
        path=f"in/{seed}.exe",
        sha256=sha256(seed),
        sha1=hashlib.sha1(str(seed).encode()).hexdigest(),
        md5=hashlib.md5(str(seed).encode()).hexdigest(),
        bundle="b",
        verdict=verdict,
        action="allow" if verdict == "benign" else "review",
        probability=probability,
        decided_by="fusion",
        providers=votes,
        facts=Facts(kind="EXE", import_hash=import_hash),
    ).replace(**changes)


def script(seed):
    unread = Report(path=f"in/{seed}.ps1", sha256=sha256(seed)).failed("unsupported", "It is a script.")
    return unread.replace(status="unsupported")


async def record_archive(store, seed, members):
    """As the pipeline does: the members first, and then the archive of what the store made of them."""
    answers = [await store.record(member, key="k", archive=sha256(seed)) for member in members]
    return await store.record(Report(path=f"{seed}.zip", sha256=sha256(seed)).with_members(answers))
