import itertools
import time
from datetime import UTC, datetime, timedelta

import pytest

from ensemble.errors import InputError
from tests.store.made import record_archive, report, script, sha256

pytestmark = pytest.mark.anyio


async def queued(store, by=None, **options):
    return [[item.report.path[3:-4] for item in group.items] for group in await store.queue(by, **options)]


async def test_the_first_match_decides_in_every_call_and_removal_restores_the_models_report(store):
    for seed, (blocked, label, allowed) in enumerate(
        itertools.product((0, 1), ("benign", "malicious"), (0, 1))
    ):
        made, hashes = report(seed, 0.7), [sha256(seed)]
        await store.label(hashes, label)
        await store.add_to_list("block", hashes * blocked)
        change = await store.add_to_list("allow", hashes * allowed)
        is_bad = blocked or label == "malicious"
        decided_by = "block_list" if blocked else "allow_list" if allowed and not is_bad else "feedback"
        answer = await store.record(made, key="k")
        assert answer == await store.recall(made.sha256, "k", made.path) == await store.lookup(made.md5)
        assert (answer.decided_by, answer.probability) == (decided_by, 0.7)
        assert (answer.verdict, answer.action) == (
            ("malicious", "quarantine") if is_bad else ("benign", "allow")
        )
        assert change.overruled == bool(allowed and is_bad)
        await store.remove_from_list("block", hashes)
        await store.remove_from_list("allow", hashes)
        assert (
            await store.feedback(made.sha1, None) == await store.recall(made.sha256, "k", made.path) == made
        )


async def test_a_listing_applies_to_any_type_and_to_a_file_never_scanned(store):
    await store.add_to_list("block", [sha256(1).upper(), sha256(2)], reason="Case\0 7")
    assert (await store.record(script(1))).reasons == ["It is on the block list: Case\\x00 7."]
    assert (await store.lookup(sha256(2))).action == "quarantine"
    first, second = await store.listed("block")
    assert await store.listed("block", after=first.sha256) == [second]
    assert await store.listed("allow") == []
    with pytest.raises(InputError, match="has been scanned"):
        await store.feedback(sha256(2), "benign")
    with pytest.raises(InputError, match="is an MD5"):
        await store.add_to_list("allow", [sha256(3), report(3).md5])
    assert await store.lookup(sha256(3)) is None


async def test_an_entry_that_expires_returns_its_file_to_the_queue(store, monkeypatch):
    made = await store.record(report(1, 0.7), key="k")
    with pytest.raises(InputError, match="already passed"):
        await store.add_to_list("allow", [made.sha256], expires=datetime(2020, 1, 1))
    await store.add_to_list("allow", [made.sha256], expires=datetime.now(UTC) + timedelta(hours=1))
    assert await store.queue_size() == 0
    later = time.time() + 3601
    monkeypatch.setattr(time, "time", lambda: later)
    assert await store.recall(made.sha256, "k", made.path) == await store.lookup(made.sha256) == made
    assert await store.listed("allow") == []
    assert await queued(store) == [["1"]]
    assert [event.action for event in await store.events()] == ["allow.expire", "allow.add"]


async def test_a_batch_is_undone_except_where_someone_changed_it_since(store):
    hashes = [(await store.record(report(seed, 0.7))).sha256 for seed in range(3)]
    await store.label(hashes[:1], "malicious", actor="key:first")
    batch = (await store.label(hashes, "benign", reason="Ours", actor="key:second")).batch
    await store.label(hashes[2:], "malicious")
    assert (await store.undo(batch, actor="key:second")).count == 2
    assert [(await store.lookup(each)).verdict for each in hashes] == ["malicious", "suspicious", "malicious"]
    assert await queued(store) == [["1"]]
    assert (await store.undo(batch)).count == 0
    past = await store.history(hashes[0])
    assert [mark.actor for mark in past.marks] == ["key:first"]
    assert [event.action for event in past.events] == ["label.undo", "label.benign", "label.malicious"]
    assert (await store.events(hashes[2]))[0].actor.startswith("user:")
    await store.undo((await store.label(hashes, None)).batch)
    assert await queued(store) == [["1"]]
    with pytest.raises(InputError, match="no change"):
        await store.undo("nothing")


async def test_the_queue_is_in_order_of_urgency_and_groups_its_files(store, monkeypatch):
    monkeypatch.setattr("ensemble.store.review._STRIDE", 2)
    await store.record(report("allowed", 0.1))
    await store.record(report("doubted", 0.9, llm=0.0, import_hash="b" * 32))
    await store.record(report("plain", 0.7, import_hash="a" * 32))
    await store.record(report("confirmed", 0.6, llm=1.0, import_hash="a" * 32))
    await record_archive(store, "zip", [report("worst", 0.96, import_hash="a" * 32), script("script")])
    await store.record(report("starter", 0.4, action="review"))
    assert await queued(store) == [["worst"], ["confirmed"], ["plain"], ["doubted"], ["script"], ["starter"]]
    assert await queued(store, limit=1, offset=2) == [["plain"]]
    assert await queued(store, "import_hash", shown=2) == [
        ["worst", "confirmed"],
        ["doubted"],
        ["script"],
        ["starter"],
    ]
    assert await queued(store, "import_hash", limit=1, offset=1) == [["doubted"]]
    assert await queued(store, "archive", limit=2) == [["worst", "script"], ["confirmed"]]
    group = (await store.queue("import_hash"))[0]
    assert (group.key, group.size) == ("a" * 32, 3)
    await store.label(await store.queued_in("import_hash", group.key), "benign")
    await store.record(report("plain", 0.8))
    assert await store.queue_size() == 3

    today = (await store.trends(7))[-1]
    assert (today.benign, today.suspicious, today.malicious, today.unsupported) == (3, 3, 2, 1)
    assert (today.input_tokens, today.output_tokens, today.cost) == (200, 20, 0.5)
    assert [item.report.path for item in await store.recently_flagged(2)] == ["in/plain.exe", "zip.zip"]
    for text in (sha256("doubted")[:8].upper(), report("doubted").md5, "b" * 32, "DOUBT", "oubted.e"):
        assert [item.report.path for item in await store.search(text)] == ["in/doubted.exe"]


async def test_an_old_name_is_found_by_its_start_or_by_a_thorough_search(store, monkeypatch):
    monkeypatch.setattr("ensemble.store.search.RECENT_NAMES", 1)
    await store.record(report("invoice"))
    await store.record(report("other"))
    assert await store.search("voice") == []
    assert len(await store.search("invo")) == len(await store.search("voice", thorough=True)) == 1


async def test_labels_give_each_provider_a_moving_average_of_its_accuracy(store):
    for seed, label in enumerate(("benign", "benign", "malicious")):
        await store.record(report(seed, 0.7, llm=0.1))
        await store.feedback(sha256(seed), label)
    assert await store.accuracy("b") == pytest.approx({"trees": 0.9**3 + 0.1, "openai": 0.9})
    assert await store.accuracy("another bundle") == {}
    assert (await store.labelled())[-1] == (report(2, 0.7, llm=0.1), "malicious")
