"""The one pipeline: input -> evidence -> providers -> fusion -> report."""

import asyncio
import hashlib
import json
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Protocol, Unpack

from ensemble import reasons
from ensemble.bundle.manifest import Bundle
from ensemble.errors import InputError, SampleError
from ensemble.evidence import filetype
from ensemble.evidence.examine import examine, older_hashes
from ensemble.evidence.pool import Pool
from ensemble.evidence.views import Evidence
from ensemble.fusion.decide import Decision, decide
from ensemble.fusion.opinion import Opinion
from ensemble.providers.base import Provider
from ensemble.providers.health import Monitor
from ensemble.report import Report, Standing, Vote
from ensemble.samples import Sample, name_of, read_sample
from ensemble.scanning import AsyncScanning, Options
from ensemble.settings import Settings

QUICK = 2**18
"""Fewer bytes than this are hashed sooner than they are handed to a thread."""


class Memory(Protocol):
    """What the pipeline needs of a store. Both calls apply the lists and labels to what they return."""

    async def recall(self, sha256: str, key: str, path: str | None) -> Report | None:
        """The report that was recorded under this key, now with this path."""

    async def record(
        self, report: Report, *, key: str | None = None, supplied: bool = False, archive: str | None = None
    ) -> Report:
        """Commit a report. One with no `key` is never recalled.

        `supplied` says that the caller's own evidence or scores went into it; `archive` is the SHA-256 of
        the outermost archive that held the file.
        """


class Pipeline(AsyncScanning):
    def __init__(
        self,
        settings: Settings,
        bundle: Bundle,
        providers: Sequence[Provider],
        pool: Pool,
        store: Memory | None = None,
        monitor: Monitor | None = None,
    ) -> None:
        self.settings, self.bundle, self.providers = settings, bundle, providers
        self.pool, self.store, self.monitor = pool, store, monitor
        self.concurrency = 4 * pool.size
        self._jury = bundle.manifest.jury
        self._basis = [version("maljury"), bundle.id, settings.allow_quarantine]

    async def scan(self, sample: Sample | None, **options: Unpack[Options]) -> Report:
        self._check_scores(options.get("scores", {}))
        if sample is None:
            raise InputError("There is nothing to scan: give a file, a sandbox report or memory.")
        path = name_of(sample, options.get("name"))
        try:
            is_quick = isinstance(sample, bytes) and len(sample) < QUICK
            data, sha256 = self._read(sample) if is_quick else await asyncio.to_thread(self._read, sample)
        except SampleError as error:
            return Report(path=path).failed(error.code, str(error))

        standings = self.monitor.standings() if self.monitor else {}
        key = self._key(standings, options)
        if (
            self.store
            and options.get("cache", True)
            and (known := await self.store.recall(sha256, key, path))
        ):
            return known
        report = await self._scan_new(data, Report(path=path, sha256=sha256), standings, options)
        if self.store is None:
            return report
        is_whole = (report.status == "unsupported" or not report.error) and all(
            vote.status != "failed" for vote in report.providers
        )
        return await self.store.record(
            report, key=key if is_whole else None, supplied=bool(options.get("scores"))
        )

    async def close(self) -> None:
        self.pool.close()

    def _read(self, sample: Sample) -> tuple[bytes, str]:
        data = read_sample(sample, self.settings.max_file_size)
        return data, hashlib.sha256(data).hexdigest()

    def _key(self, standings: Mapping[str, Standing], options: Options) -> str:
        """Stands for everything but the file's bytes on which a report depends."""
        demoted = {name: standing for name, standing in standings.items() if standing != "ok"}
        basis = [self._basis, demoted, options.get("explain", False), dict(options.get("scores", {}))]
        return hashlib.sha256(json.dumps(basis, sort_keys=True).encode()).hexdigest()[:32]

    def _check_scores(self, scores: Mapping[str, float]) -> None:
        expected = [provider.name for provider in self.providers if provider.spec.engine == "outside"]
        for name, score in scores.items():
            if name not in expected:
                takes = (
                    f"It takes: {', '.join(expected)}." if expected else "Add one with `maljury calibrate`."
                )
                raise InputError(f"The bundle has no outside detector named {name}. {takes}")
            if not 0 <= score <= 1:
                raise InputError(f"The score of {name}, {score}, is not between 0 and 1.")

    async def _scan_new(
        self, data: bytes, report: Report, standings: Mapping[str, Standing], options: Options
    ) -> Report:
        file_type = filetype.identify(data)
        report = report.replace(size=len(data), file_type=file_type.name, bundle=self.bundle.id)
        try:
            if file_type == filetype.CUT_SHORT:
                raise SampleError(f"It is {file_type.description}.", "truncated")
            if file_type != filetype.PE:
                message = f"It is {file_type.description}; only Windows programs (PE files) are scanned."
                report = report.failed("unsupported", message).replace(status="unsupported")
                return report.replace(**await _older_hashes(data))
            examined = await self.pool.run(examine, data, str(report.sha256))
        except SampleError as error:
            return report.replace(**await _older_hashes(data)).failed(error.code, str(error))
        report = report.replace(sha1=examined.sha1, md5=examined.md5, facts=examined.facts)
        evidence = Evidence(report.sha256, data, examined.facts, examined.views, options.get("scores", {}))
        return await self._judge(report, evidence, standings, options)

    async def _judge(
        self, report: Report, evidence: Evidence, standings: Mapping[str, Standing], options: Options
    ) -> Report:
        asked = [provider for provider in self.providers if provider.applies(evidence)]
        opinions = await asyncio.gather(*(provider.ask(evidence) for provider in asked))
        if self.monitor and evidence.sha256:
            self.monitor.observe(evidence.sha256, opinions)
        decision = decide(
            opinions,
            self._jury,
            standings,
            kind=evidence.facts.kind if evidence.facts else None,
            allow_quarantine=self.settings.allow_quarantine,
        )
        report = _decided(report, decision, opinions, standings)
        if report.flagged or (report.verdict and options.get("explain")):
            answered = [
                provider for provider, opinion in zip(asked, opinions, strict=True) if opinion.status == "ok"
            ]
            return report.replace(
                reasons=report.reasons + await reasons.explain(decision, answered, evidence)
            )
        return report


async def _older_hashes(data: bytes) -> dict[str, str]:
    return older_hashes(data) if len(data) < QUICK else await asyncio.to_thread(older_hashes, data)


def _decided(
    report: Report, decision: Decision, opinions: Sequence[Opinion], standings: Mapping[str, Standing]
) -> Report:
    votes = [
        Vote(
            name=opinion.provider,
            status=opinion.status,
            standing=standings.get(opinion.provider, "ok"),
            probability=opinion.probability,
            weight=decision.weights.get(opinion.provider, 0.0),
            contribution=decision.contributions.get(opinion.provider, 0.0),
            latency_ms=opinion.latency_ms,
            detail=opinion.detail,
            analysis=opinion.analysis,
        )
        for opinion in opinions
    ]
    report = report.replace(providers=votes)
    if decision.verdict is None or not decision.quorum:
        silent = ", ".join(vote.name for vote in votes if vote.status != "ok" or vote.standing == "out")
        cause = f"No answer from {silent}." if silent else "No provider of this bundle reads this evidence."
        report = report.failed("no_quorum", f"Too few providers answered. {cause}")
    if decision.verdict is None:
        return report
    return report.replace(
        status="scanned",
        verdict=decision.verdict,
        action=decision.action,
        probability=decision.probability,
        interval=decision.interval,
        uncertainty=decision.uncertainty,
        decided_by=decision.decided_by,
        reasons=list(decision.notes),
    )
