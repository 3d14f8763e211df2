"""Inputs from URLs and outputs to them, between a machine and real servers on loopback."""

import asyncio
import errno
import json
import random
from datetime import UTC, datetime
from functools import partial
from unittest.mock import patch

import pytest
from support.s3 import BUCKET, KEY
from support.transfers import names_in, with_rig, write_files
from support.waiting import eventually
from support.web_store import WebStore

from kuntur.deploy.brokers import certificates
from kuntur.shared.classad import ClassAd, literal
from kuntur.shared.config.settings.startd import RESERVED_DISK
from kuntur.shared.config.settings.transfer import INPUT_CACHE_MB
from kuntur.shared.protocol.reports import Exit
from kuntur.shared.protocol.transfer import UrlRequest
from kuntur.shared.storage.validators import UrlValidators
from kuntur.shared.storage.web import StoreError
from kuntur.worker.checkpoints.transfer import CheckpointLostError
from kuntur.worker.checkpoints.url_transfer import UrlCheckpointTransfer
from kuntur.worker.staging import urls
from kuntur.worker.staging.cache import InputCache
from kuntur.worker.staging.shadow_link import ShadowFileError, StagingError

MIB = 2**20
DATA = random.Random(1).randbytes(MIB)
SECRETS = json.dumps({"hidden-in1": "me:password", "hidden-in2": "token=sesame"})


def with_rig_and_s3(test):
    return lambda brokers, tmp_path, s3: with_rig(partial(test, s3=s3))(brokers, tmp_path)


async def failure_of(work):
    with pytest.raises(StagingError) as raised:
        await work
    return raised.value


async def received(rig, url, **attributes):
    run = rig.job(TransferInput=url, **attributes)
    await run.staging.stage_in()
    [file] = run.scratch.iterdir()
    return file.read_bytes()


async def ran(rig, files, code=0, **attributes):
    """Run a job that writes these files, up to the commit of what it returns."""
    run = rig.job(**attributes)
    write_files(run.scratch, files)
    await run.finish(await run.staging.stage_out(Exit(code)) or ())
    return run


def private_authority(folder):
    authority = certificates.new_authority(now := datetime.now(UTC))
    certificates.new_server(authority, ["127.0.0.1"], now).write(folder / "server.pem")
    write_files(folder, {"ca.pem": certificates.to_pem([authority.certificate])})
    return folder / "server.pem"


async def new_cache(rig):
    rig.cache = InputCache(rig.folder / "cache", lambda: 0)
    rig.cache.configure({INPUT_CACHE_MB: 100, RESERVED_DISK: 0})
    await rig.cache.load()


@with_rig
async def test_urls_are_fetched_on_the_machine_and_passing_errors_are_retried(rig):
    write_files(rig.iwd, {"local": "disk"})
    with WebStore({"/a/page": b"web"}) as store:
        store.login, store.query = "Basic bWU6cGFzc3dvcmQ=", "token=sesame"
        store.faults["/a/page"] = [503, "short"]
        url = store.url.replace("://", "://hidden-in1@") + "/a/page?hidden-in2"
        run = rig.job(TransferInput=f"{url}, file://{rig.iwd}/local", UrlSecrets=SECRETS)
        await run.staging.stage_in()
    assert {p.name: p.read_text() for p in run.scratch.iterdir()} == {
        "page": "web",
        "local": "disk",
    }
    assert await run.staging.stage_out(Exit(0)) == ()
    assert rig.heard == []
    assert await rig.agent.jobs() == []


@with_rig
async def test_a_url_that_fails_holds_the_job_and_keeps_its_secrets(rig):
    with WebStore({"/short": b"web"}) as store:
        store.faults["/short"] = ["short"]
        cases = {
            store.url.replace("://", "://me:secret@") + "/missing?token=secret": 404,
            f"{store.url}/short": errno.ECONNRESET,
            f"file://{rig.iwd}/lost": errno.ENOENT,
            "unknown://127.0.0.1/name": errno.EPROTONOSUPPORT,
        }
        for source, subcode in cases.items():
            run = rig.job(TransferInput=source, UrlRetryTime=0)
            hold = (await failure_of(run.staging.stage_in())).hold
            assert (hold.code, hold.subcode) == (13, subcode)
            assert source.partition("?")[0].rpartition("/")[2] in hold.reason
            assert "secret" not in hold.reason


@with_rig
async def test_https_s3_and_pelican_need_a_server_that_the_job_trusts(rig):
    with WebStore({"/public/page": b"web"}, private_authority(rig.iwd)) as store:
        run = rig.job(TransferInput=f"{store.url}/public/page")
        hold = (await failure_of(run.staging.stage_in())).hold
        assert (hold.code, "certificate" in hold.reason) == (13, True)
        store.files |= {"/public/a": b"a", "/public/b": b"b"}
        host = store.url.removeprefix("https://")
        run = rig.job(
            TransferInput=f"{store.url}/public/page, pelican://{host}/public/a, osdf:///public/b",
            Environment=f"SSL_CERT_FILE={rig.iwd}/ca.pem PELICAN_FEDERATION_DISCOVERYURL={host}",
            UrlRetryTime=0,
        )
        await run.staging.stage_in()
        assert await received(rig, f"s3://{host}/public/a", AWSCABundle="ca.pem") == b"a"
    assert [(run.scratch / name).read_text() for name in ("page", "a", "b")] == ["web", "a", "b"]


@with_rig
async def test_a_cached_url_is_revalidated_for_each_job_also_after_a_restart(rig):
    await new_cache(rig)
    with WebStore({"/data": DATA}) as store:
        fetch = partial(received, rig, f"{store.url}/data")
        assert await asyncio.gather(fetch(), fetch()) == [DATA, DATA]
        await new_cache(rig)
        assert (await fetch(), store.downloads()) == (DATA, 1)
        assert (await fetch(Owner="other"), store.downloads()) == (DATA, 2)
        store.files["/data"] = DATA[::-1]
        assert await fetch() == DATA[::-1]
        for entry in (rig.folder / "cache").iterdir():
            if entry.stat().st_size == MIB:
                entry.write_bytes(bytes(MIB))
        assert await fetch() == DATA[::-1]
        store.faults["/data"] = [403]
        assert (await failure_of(fetch())).hold.subcode == 403


@with_rig
async def test_a_time_is_a_validator_and_a_weak_etag_is_none(rig):
    await new_cache(rig)
    with WebStore({"/data": DATA}) as store:
        fetch = partial(received, rig, f"{store.url}/data")
        store.validators = lambda _: {"Last-Modified": "Wed, 01 Jan 2020 00:00:00 GMT"}
        assert (await fetch(), await fetch(), store.downloads()) == (DATA, DATA, 1)
        store.files["/data"] = DATA[::-1]
        store.validators = lambda _: {"ETag": 'W/"same"'}
        assert await fetch() == DATA[::-1]
        store.files["/data"] = bytes(MIB)
        assert await fetch() == bytes(MIB)


@with_rig
async def test_outputs_go_to_their_urls_and_no_job_of_a_sweep_replaces_anothers(rig):
    with WebStore() as store:
        store.faults["/all/a%20b"] = [500]
        job = {
            "OutputDestination": f"{store.url}/all/",
            "TransferOutput": "a b, tree, far, here",
            "TransferOutputRemaps": f"far = file://{rig.folder}/new/; here = {rig.iwd}/here",
            "Out": "logs/out",
            "TotalSubmitProcs": 2,
        }
        files = {"a b": "1", "tree/x/y": "2", "far": "3", "here": "4", "_condor_stdout": "5"}
        await ran(rig, files, **job)
        assert store.files == {"/all/a%20b": b"1", "/all/tree/x/y": b"2", "/all/out": b"5"}
        assert rig.names() == ["here", "logs", "logs/out"]
        second = await ran(rig, files | {"a b": "other"}, **job, ProcId=1)
    assert (store.files["/all/a%20b"], store.files["/all/a%20b.job7.1"]) == (b"1", b"other")
    assert names_in(rig.folder / "new") == ["far", "far.job7.1"]
    assert "far is kept as far.job7.1" in second.staging.notice


@with_rig
async def test_a_failed_or_stopped_run_replaces_nothing_in_the_store(rig):
    write_files(store := rig.folder / "store", {"result": "good", "out": "good"})
    job = {"OutputDestination": f"file://{store}", "Out": "out"}
    files = {"result": "bad", "new": "new", "_condor_stdout": "bad"}
    stopped = rig.job(**job)
    write_files(stopped.scratch, files)
    [returned] = await stopped.staging.stage_out(Exit(signal=15), only_streams=True)
    assert (returned.kind, names_in(store)) == ("stdout", ["out", "result"])
    failed = await ran(rig, files, code=1, **job)
    assert {p.name: p.read_text() for p in store.iterdir()} == {
        "result": "good",
        "out": "good",
        "new": "new",
    }
    assert rig.names() == ["job7.0.unsent", "job7.0.unsent/result", "out"]
    assert "job7.0.unsent" in failed.staging.notice


@with_rig
async def test_an_upload_that_fails_for_good_holds_the_job_and_returns_its_results(rig):
    with WebStore() as store:
        store.faults["/all/large"] = [403]
        run = rig.job(OutputDestination=f"{store.url}/all?hidden-in2", UrlSecrets=SECRETS)
        write_files(run.scratch, {"large": DATA, "small": "x"})
        failure = await failure_of(run.staging.stage_out(Exit(0)))
    assert (failure.hold.code, failure.hold.subcode) == (12, 403)
    assert f"{store.url}/all/large: HTTP status 403" in failure.hold.reason
    assert f"{rig.iwd}/job7.0.unsent" in failure.hold.reason
    assert await run.finish(failure.outputs) is None
    assert (rig.iwd / "job7.0.unsent/large").read_bytes() == DATA
    assert store.files == {"/all/small": b"x"}


@with_rig
async def test_an_upload_that_is_led_to_a_login_page_has_failed(rig):
    async def upload():
        run = rig.job(OutputDestination=store.url)
        write_files(run.scratch, {"result": "42"})
        failure = await failure_of(run.staging.stage_out(Exit(0)))
        assert "such as its login" in failure.hold.reason
        assert [file.name for file in failure.outputs] == ["result"]
        return failure.hold.subcode

    with WebStore() as store:
        for status in (302, 303, 307):
            store.faults["/result"] = [status]
            assert await upload() == status
        assert "/login" not in [path for _, path, _ in store.heard]
        store.moved["/result"] = "/login/result"
        await upload()


@with_rig
async def test_a_login_page_is_not_taken_for_an_input(rig):
    with WebStore() as store:
        store.moved["/data.csv"] = store.moved["/page.html"] = "/login?next=1"
        failure = await failure_of(received(rig, f"{store.url}/data.csv"))
        assert "such as its login" in failure.hold.reason
        assert await received(rig, f"{store.url}/page.html") == b"Who are you?"


@with_rig
async def test_a_cached_input_is_not_used_once_its_url_leads_elsewhere(rig):
    await new_cache(rig)
    files = {"/w": b"0" * MIB, "/v1/w": b"1" * MIB, "/v2/w": b"2" * MIB}
    with WebStore(files) as store:
        store.validators = lambda _: {"ETag": '"of one size and time"'}
        assert await received(rig, f"{store.url}/w") == files["/w"]
        for place in ("/v1/w", "/v2/w"):
            store.moved["/w"] = place
            assert await received(rig, f"{store.url}/w") == files[place]
        store.files["/v2/w"], store.moved["/w"] = files["/w"], "/v2/w?version=3"
        assert await received(rig, f"{store.url}/w") == files["/w"]


@with_rig
async def test_an_upload_follows_a_redirect_to_a_file_of_its_name(rig):
    with WebStore({}) as store:
        await ran(rig, {"result": "42"}, OutputDestination=f"{store.url}/director/out")
    assert store.files == {"/out/result": b"42"}


@with_rig_and_s3
async def test_objects_go_to_and_from_s3_whole_or_in_parts(rig, s3):
    odd, large = "in/é +%20&?#.txt", DATA * 11
    s3.put(odd, b"odd")
    host = s3.endpoint.removeprefix("http://")
    assert await received(rig, f"s3://{host}/{BUCKET}/{odd}", **s3.attributes) == b"odd"
    files = {"large": large, "empty": "", "a b+?": "odd"}
    with patch.object(urls, "PART_BYTES", 5 * MIB):
        await ran(rig, files, OutputDestination=f"s3://{BUCKET}/parts", **s3.attributes)
    assert s3.keys("parts/") == ["parts/a b+?", "parts/empty", "parts/large"]
    assert s3.get("parts/large") == large
    assert rig.names() == []
    await ran(rig, {"large": "bad"}, 1, OutputDestination=f"s3://{BUCKET}/parts", **s3.attributes)
    assert s3.get("parts/large") == large


@with_rig_and_s3
async def test_an_upload_in_parts_that_is_stopped_leaves_the_earlier_object(rig, s3):
    s3.put("stopped/large", b"good")
    run = rig.job(OutputDestination=f"s3://{BUCKET}/stopped", **s3.attributes)
    write_files(run.scratch, {"large": DATA * 11})
    stop = patch.object(urls, "_list_of_parts", side_effect=asyncio.CancelledError)
    with patch.object(urls, "PART_BYTES", 5 * MIB), stop, pytest.raises(asyncio.CancelledError):
        await run.staging.stage_out(Exit(0))
    assert (s3.get("stopped/large"), s3.unfinished_uploads()) == (b"good", [])


@with_rig_and_s3
async def test_the_shadow_signs_only_what_the_job_names_and_never_tells_the_key(rig, s3):
    run = rig.job(
        TransferInput=f"s3://{BUCKET}/ready",
        TransferOutput="result",
        OutputDestination=f"s3://{BUCKET}/out",
        **s3.attributes,
    )
    resolve = urls.through(run.staging.shadow)
    answer = await resolve(
        [UrlRequest("input", "ready", "get"), UrlRequest("file", "result", "put")]
    )
    assert all("X-Amz-Signature" in address for address in answer.addresses)
    assert "secret" not in str(answer)
    for refused in [
        ("input", "ready", "put"),
        ("input", "other", "get"),
        ("file", "result", "get"),
        ("file", "result", "delete"),
        ("file", "other", "put"),
        ("file", "result/../../ready", "put"),
        ("stdout", "", "put"),
        ("checkpoint", f"{run.number}.1", "put"),
    ]:
        with pytest.raises(ShadowFileError, match="has no URL"):
            await resolve([UrlRequest(*refused)])


@with_rig_and_s3
async def test_a_wrong_key_holds_the_job_without_showing_it(rig, s3):
    write_files(rig.iwd, {"wrong": "not-the-secret", "two": f"{KEY.key_id}\n{KEY.secret}\n"})
    for name, said in [("wrong", "SignatureDoesNotMatch"), ("two", "one line"), ("no", "errno 2")]:
        attributes = s3.attributes | {"EC2SecretAccessKey": name}
        reason = (await failure_of(received(rig, f"s3://{BUCKET}/ready", **attributes))).hold.reason
        assert f"s3://{BUCKET}/ready" in reason and said in reason
        assert not any(word in reason for word in ("secret", "X-Amz", KEY.key_id))


def test_a_validator_changes_with_the_content(s3, tmp_path):
    job = ClassAd({name: literal(value) for name, value in s3.attributes.items()})
    current, seen = partial(UrlValidators().current, job=job), []
    for content in (b"one", b"one", b"two", b""):
        s3.put("changing", content)
        seen.append(current(f"s3://{BUCKET}/changing"))
    assert all(seen) and seen[0] == seen[1] and len(set(seen)) == 3
    assert current(f"file://{tmp_path}") and current("osdf:///public/a") is None
    with pytest.raises(StoreError, match="404"):
        current(f"s3://{BUCKET}/missing")


@with_rig
async def test_a_checkpoint_is_given_up_only_if_its_store_has_lost_it(rig):
    with WebStore() as store:
        job = {"CheckpointDestination": store.url, "CheckpointName": "1.1", "UrlRetryTime": 0}
        run, path = rig.job(**job), "/7.0/checkpoint-1.1.tar"
        fetch = partial(UrlCheckpointTransfer(run.staging, run.job).fetch, f"{run.scratch}/c", 3, 1)
        store.faults[path] = [503]
        assert (await failure_of(fetch())).hold.subcode == 503
        for problem in ("missing", "damaged"):
            with pytest.raises(CheckpointLostError, match=problem):
                await fetch()
            store.files[path] = b"tar"


MANY_FILES = r"""#!/bin/sh
[ "$1" = -classad ] && { echo 'MultipleFileSupport = true'; echo 'SupportedMethods = "box"'; exit; }
echo "$5" >>"$STORE/calls"
sed 's/.*LocalFileName = "\(.*\)"; Url = "\(.*\)".*/\1 \2/' "$2" | while read -r file url; do
  name=${url##*/}
  if [ "$5" = -upload ]; then cp "$file" "$STORE/$name"; else cp "$STORE/$name" "$file"; fi &&
    echo "[ TransferSuccess = true; TransferUrl = \"$url\" ]" ||
    echo "[ TransferSuccess = false; TransferUrl = \"$url\"; TransferError = \"no $url, sesame\" ]"
done >"$4"
! grep -q false "$4" || exit 3
"""
ONE_FILE = """#!/bin/sh
[ "$1" = -classad ] && { echo 'SupportedMethods = "box"'; exit; }
cp "$(echo "$1" | sed "s,^box://host,$STORE,")" "$(echo "$2" | sed "s,^box://host,$STORE,")"
"""


def with_plugin(rig, program, **attributes):
    write_files(rig.iwd, {"plugin": program})
    usual = {"TransferPlugins": "other, box = plugin", "Environment": f"STORE={rig.folder}"}
    return rig.job(**usual, **attributes)


@with_rig
async def test_a_jobs_own_plugin_moves_files_in_either_protocol(rig):
    write_files(rig.folder, {"a": "A", "b": "B"})
    for number, program in enumerate([MANY_FILES, ONE_FILE]):
        inputs = "box://host/a, box://host/b"
        run = with_plugin(rig, program, TransferInput=inputs, OutputDestination="box://host")
        await run.staging.stage_in()
        assert [(run.scratch / name).read_text() for name in "ab"] == ["A", "B"]
        write_files(run.scratch, {"result": str(number)})
        assert await run.staging.stage_out(Exit(0)) == ()
        assert (rig.folder / "result").read_text() == str(number)
    assert (rig.folder / "calls").read_text() == "\n-upload\n"


@with_rig
async def test_a_plugin_that_fails_or_claims_too_much_holds_the_job(rig):
    claims = '#!/bin/sh\n[ -z "$4" ] || echo "[ TransferSuccess = true ]" >"$4"'
    cases = [
        (MANY_FILES, 3, "no box://host/lost,"),
        ("#!/bin/sh\n", errno.EIO, "reported nothing"),
        ('#!/bin/sh\n[ -z "$4" ] || echo "[ [" >"$4"', errno.EIO, "not ClassAds"),
        (claims, errno.ENOENT, "no file has arrived"),
        ("#!/no/such/shell\n", errno.ENOENT, "cannot start the plug-in"),
    ]
    for program, subcode, said in cases:
        job = {"TransferInput": "box://host/lost?hidden-in2", "UrlSecrets": SECRETS}
        run = with_plugin(rig, program, **job, UrlRetryTime=0)
        hold = (await failure_of(run.staging.stage_in())).hold
        assert (hold.code, hold.subcode) == (13, subcode)
        assert said in hold.reason and "sesame" not in hold.reason


@with_rig
async def test_a_hung_plugin_stalls_no_other_job_and_ends_with_its_own(rig):
    hangs = '#!/bin/sh\n[ "$1" = -classad ] || { : >"$STORE/hung"; sleep 600; }'
    run = with_plugin(rig, hangs, TransferInput="box://host/a")
    stuck = asyncio.create_task(run.staging.stage_in())
    await eventually((rig.folder / "hung").exists)
    assert await received(rig, f"file://{rig.iwd}/plugin") == hangs.encode()
    stuck.cancel()
    await asyncio.wait([stuck])
    assert await rig.agent.jobs() == []
