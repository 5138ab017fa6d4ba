"""`Store`: every question and change, each as one async call. Any database failure is a `StoreError`."""

import json
import logging
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import get_args

from sqlalchemy import Connection, select

from ensemble.errors import InputError, SettingsError
from ensemble.history import (
    LONGEST_REASON,
    MOST_HASHES,
    Change,
    Event,
    History,
    Label,
    ListName,
    Mark,
    MarkKind,
    Role,
    as_hash,
    as_sha256,
)
from ensemble.report import Report
from ensemble.settings import Settings
from ensemble.store import (
    audit,
    keys,
    labels,
    marks,
    names,
    outbox,
    reading,
    recording,
    retention,
    review,
    schema,
    search,
    tallies,
)
from ensemble.store.database import Database
from ensemble.store.rulings import Ruling, last_word, overrule
from ensemble.store.statements import upsert
from ensemble.text import printable

log = logging.getLogger("maljury.events")

_KEEP_ANSWER = upsert(schema.answers)
_LONG_READ = 600


class Store:
    """The first call connects and, if need be, migrates.

    `actor`, where a change takes one, is who the audit trail names: the local user by default.
    """

    def __init__(self, settings: Settings) -> None:
        if settings.webhook_urls and not settings.webhook_secret:
            raise SettingsError("Webhooks are always signed: set MALJURY_WEBHOOK_SECRET too.")
        self.settings = settings
        self.database = Database(settings)
        self.targets = {outbox.target_of(str(url)): str(url) for url in settings.webhook_urls}
        self.on_report: Callable[[Report, bool], None] = lambda report, is_recalled: None
        self._record = partial(recording.record, targets=list(self.targets))
        self._announce = partial(outbox.add, targets=list(self.targets))

    async def close(self) -> None:
        await self.database.close()

    # The pipeline's calls

    async def recall(self, sha256: str, key: str, path: str | None) -> Report | None:
        values = {"sha256": sha256, "key": key, "digest": names.digest(path or ""), "now": time.time()}
        if not (rows := await self.database.glance(reading.RECALL, **values)):
            return None
        body, is_named = rows[0][:2]
        report = Report.model_validate_json(body).replace(path=path)
        if report.members:  # only their outline is stored, under the names of that time
            return None
        if ruling := last_word(Ruling(kind, reason) for _, _, kind, reason in rows if kind):
            report = overrule(report, {sha256: ruling})
        if path and not is_named:
            self.database.write_later(_add_names, (sha256, path))
        if report.flagged and self.targets:
            await self.database.write_together(self._announce, outbox.Flag(report, repeat=True))
        self.on_report(report, True)
        return report

    async def record(
        self, report: Report, *, key: str | None = None, supplied: bool = False, archive: str | None = None
    ) -> Report:
        """A report with no SHA-256 is about no file, so only its webhook is stored."""
        if report.sha256:
            entry = recording.Entry(report.sha256, report, recording.body_of(report), key, supplied, archive)
            report = await self.database.write_together(self._record, entry)
        elif report.flagged and self.targets:
            await self.database.write_together(self._announce, outbox.Flag(report, archive))
        self.on_report(report, False)
        return report

    # The LLMs' budget and cache

    async def spend(self, tokens: int, limit: int | None = None) -> bool:
        """Add to today's (UTC) total, unless that would pass `limit`. Negative tokens are given back."""
        return await self.database.write(lambda connection: tallies.spend(connection, tokens, limit))

    async def recall_answer(self, key: str) -> str | None:
        query = select(schema.answers.c.answer).where(schema.answers.c.key == key)
        stored: str | None = await self.database.read(lambda connection: connection.scalar(query))
        return stored and json.loads(stored)

    async def keep_answer(self, key: str, answer: str) -> None:
        row = {"key": key, "created": time.time(), "answer": json.dumps(answer)}  # JSON can hold a NUL
        await self.database.write(lambda connection: _KEEP_ANSWER.run(connection, [row]))

    # One file

    async def lookup(self, file_hash: str) -> Report | None:
        """Today's answer for an MD5, SHA-1 or SHA-256."""
        return await self.database.read(partial(reading.lookup, file_hash=as_hash(file_hash)))

    async def history(self, file_hash: str) -> History | None:
        return await self.database.read(partial(reading.history, file_hash=as_hash(file_hash)))

    async def feedback(
        self, file_hash: str, label: Label | None, *, reason: str = "", actor: str | None = None
    ) -> Report:
        """Label a file that was scanned, or with None take its label away."""
        sha256 = await self.database.read(partial(reading.the_file_with, file_hash=as_hash(file_hash)))
        await self.label([sha256], label, reason=reason, actor=actor)
        return await self.lookup(sha256) or Report(sha256=sha256)

    # Lists and labels

    async def label(
        self, hashes: Sequence[str], label: Label | None, *, reason: str = "", actor: str | None = None
    ) -> Change:
        if label is not None:
            _check_choice(label, Label)
        return await self._change("label", label, hashes, reason, actor)

    async def add_to_list(
        self,
        name: ListName,
        hashes: Sequence[str],
        *,
        reason: str = "",
        expires: datetime | None = None,
        actor: str | None = None,
    ) -> Change:
        """An `expires` with no time zone is in UTC."""
        _check_choice(name, ListName)
        if expires and (expires := expires.replace(tzinfo=expires.tzinfo or UTC)) <= datetime.now(UTC):
            raise InputError(f"The expiry, {expires:%Y-%m-%d %H:%M %Z}, has already passed.")
        if expires and expires.year >= 9999:
            raise InputError("The expiry is too far ahead; leave it out for an entry that lasts.")
        return await self._change(name, name, hashes, reason, actor, expires.timestamp() if expires else None)

    async def remove_from_list(
        self, name: ListName, hashes: Sequence[str], *, reason: str = "", actor: str | None = None
    ) -> Change:
        _check_choice(name, ListName)
        return await self._change(name, None, hashes, reason, actor)

    async def listed(self, name: ListName, *, after: str = "", limit: int = MOST_HASHES) -> list[Mark]:
        """A page of entries in order of hash; `after` is the last hash of the page before."""
        conditions = schema.marks.c.slot == name, schema.marks.c.sha256 > printable(after).lower()
        return await self.database.read(lambda connection: marks.where(connection, *conditions, limit=limit))

    async def undo(self, batch: str, *, actor: str | None = None) -> Change:
        """Take back a `Change`, for the files whose mark nobody has changed since."""
        actor = _named(actor)
        done = await self.database.write(partial(marks.undo, batch=printable(batch), actor=actor))
        _log_change(actor, "undo", undoes=batch, batch=done.batch, count=done.count)
        return done

    async def events(
        self, subject: str | None = None, *, before: int | None = None, limit: int = 100
    ) -> list[Event]:
        """The audit trail, newest first: all of it, or that of one SHA-256 or key name."""
        subject = subject and printable(subject)
        return await self.database.read(lambda connection: audit.events(connection, subject, before, limit))

    async def labelled(self) -> list[tuple[Report, Label]]:
        """The models' report on each labelled file, oldest label first."""
        return await self.database.read(labels.labelled, _LONG_READ)

    async def accuracy(self, bundle: str) -> dict[str, float]:
        """Each provider's moving average, over the newest labels on this bundle's reports."""
        pairs = await self.database.read(partial(labels.labelled, newest=labels.RECENT_LABELS))
        return labels.accuracy(pair for pair in pairs if pair[0].bundle == bundle)

    # Many files

    async def trends(self, days: int = 30) -> list[tallies.Day]:
        """One entry per UTC day, today's last."""
        return await self.database.read(partial(tallies.trends, days=days))

    async def queue(
        self, by: review.GroupBy | None = None, *, limit: int = 50, offset: int = 0, shown: int = 5
    ) -> list[review.Group]:
        await self._drop_expired()
        return await self.database.read(
            partial(review.groups, by=by, limit=limit, offset=offset, shown=shown)
        )

    async def queue_size(self) -> int:
        """It stops counting at `review.MOST_COUNTED`."""
        await self._drop_expired()
        return await self.database.read(review.size)

    async def newest_report(self) -> int:
        """Its number. Reports are numbered in the order of their commits."""
        return await self.database.read(review.newest_report)

    async def queued_in(self, by: review.GroupBy, key: str, newest: int | None = None) -> list[str]:
        """A group's SHA-256s, as many as one change takes, less those scanned after the report `newest`."""
        return await self.database.read(partial(review.hashes_in, by=by, key=printable(key), newest=newest))

    async def still_queued(self, hashes: Sequence[str]) -> list[str]:
        return await self.database.read(partial(review.still_queued, hashes=list(map(as_sha256, hashes))))

    async def recently_flagged(self, limit: int = 10) -> list[review.Item]:
        return await self.database.read(partial(review.recently_flagged, limit=limit))

    async def search(self, text: str, *, limit: int = 50, thorough: bool = False) -> list[review.Item]:
        """By the start of a hash or a name, then by any part of a recent path or, if `thorough`, of any."""
        work = partial(search.search, text=text[:4096], limit=limit, thorough=thorough)
        return await self.database.read(work, _LONG_READ if thorough else None)

    # Keys

    async def create_key(self, name: str, role: Role, *, actor: str | None = None) -> str:
        """The secret, which cannot be had again."""
        _check_choice(role, Role)
        actor = _named(actor)
        secret = await self.database.write(partial(keys.create, name=name, role=role, actor=actor))
        _log_change(actor, "key.create", name=name, role=role)
        return secret

    async def revoke_key(self, name: str, *, actor: str | None = None) -> None:
        actor = _named(actor)
        await self.database.write(partial(keys.revoke, name=name, actor=actor))
        _log_change(actor, "key.revoke", name=name)

    async def keys(self) -> dict[str, keys.Key]:
        """Revoked ones too, by the digest of their secret."""
        return await self.database.read(keys.by_digest)

    # Upkeep

    async def backlog(self) -> int:
        """Webhooks that have not reached the addresses in the settings."""
        return await self.database.read(partial(outbox.backlog, targets=list(self.targets)))

    async def tidy(self) -> None:
        """Drop expired list entries and, if `retention_days` is set, old reports and LLM answers."""
        await self._drop_expired()
        if days := self.settings.retention_days:
            for delete in (retention.delete_reports, retention.delete_answers):
                while await self.database.write(partial(delete, before=time.time() - days * 86_400)):
                    pass

    async def _drop_expired(self) -> None:
        while await self.database.read(marks.has_expired):
            await self.database.write(marks.drop_expired)

    async def _change(
        self,
        slot: str,
        kind: MarkKind | None,
        hashes: Sequence[str],
        reason: str,
        actor: str | None,
        expires: float | None = None,
    ) -> Change:
        if len(hashes) > MOST_HASHES:
            raise InputError(f"One change takes up to {MOST_HASHES:,} hashes.")
        if len(reason) > LONGEST_REASON:
            raise InputError(f"A reason takes up to {LONGEST_REASON:,} characters.")
        unique, who, why = sorted(set(map(as_sha256, hashes))), _named(actor), printable(reason.strip())
        done = await self.database.write(
            lambda connection: marks.change(connection, slot, kind, unique, who, why, expires)
        )
        sha256 = unique[0] if len(unique) == 1 else None
        _log_change(
            who, marks.action(slot, kind), batch=done.batch, count=done.count, sha256=sha256, reason=why
        )
        return done


def _add_names(connection: Connection, seen: list[tuple[str, str]]) -> list[None]:
    names.add(connection, seen)
    return [None] * len(seen)


def _named(actor: str | None) -> str:
    return printable(actor or audit.local_user())


def _check_choice(value: str, choices: object) -> None:
    if value not in get_args(choices):
        raise InputError(f"{value!r} is not one of {', '.join(get_args(choices))}.")


def _log_change(actor: str, action: str, **details: object) -> None:
    log.info("change", extra={"fields": {"actor": actor, "action": action, **details}})
