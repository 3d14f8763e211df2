"""A client's submits, through a socket to the schedd's handlers and a real Redis."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, nullcontext
from functools import partial
from types import SimpleNamespace
from unittest import mock

import pytest
from formats.save import SCHEDD, empty_host, opened
from support.waiting import wait_until

from kuntur.scheduler.schedd.options import ScheddOptions
from kuntur.scheduler.schedd.requests.server import RequestServer
from kuntur.scheduler.schedd.requests.session import ClientAdmission
from kuntur.scheduler.schedd.requests.submission import SubmissionHandlers
from kuntur.scheduler.schedd.requests.tokens import TokenHandlers, TokenStore
from kuntur.scheduler.schedd.storage.journal import BatchWriter
from kuntur.shared.client import RefusedError, Schedd
from kuntur.shared.config import config_from_text
from kuntur.shared.errors import KunturError
from kuntur.shared.ipc import sockets
from kuntur.shared.job.submission import Cluster
from kuntur.shared.protocol.client.request import SOCKET_NAME

AD = {"JobUniverse": "5", "Iwd": '"/"'}


@asynccontextmanager
async def serving(host, folder):
    """Yields the queue, a function that makes clients, and a list with each wait for event logs."""
    config, waits = config_from_text(f"RUN = {folder}"), []
    options = ScheddOptions.read(config)
    async with opened(host) as queue:

        async def logs_written(seconds):
            waits.append(seconds)
            await queue.journal.stored()

        shadow = SimpleNamespace(logs_written=logs_written)
        spool = SimpleNamespace(holding=lambda *_: nullcontext(), close_upload=len)
        handlers = SubmissionHandlers(SCHEDD, queue, shadow, None, spool)
        server = RequestServer(lambda: options, handlers, TokenHandlers(TokenStore(folder)), [])
        serve = partial(server.serve_user, ClientAdmission(config))
        async with await asyncio.start_server(serve, sock=sockets.listen(folder / SOCKET_NAME)):
            yield queue, partial(Schedd, config=config), waits


@pytest.fixture
def run(tmp_path):
    """Calls a function in a thread, with what `serving` yields."""

    async def main(host, function):
        async with serving(host, tmp_path) as served:
            await asyncio.to_thread(function, *served)

    with empty_host(tmp_path / "host") as host:
        yield lambda function: asyncio.run(main(host, function))


def test_a_small_submission_takes_one_commit_and_waits_only_if_it_has_a_log(run):
    def client(queue, connect, waits):
        for log in ({}, {"UserLog": '"log"'}):
            with connect() as schedd:
                cluster = Cluster(schedd.new_cluster(), AD | log, [{}] * 10)
                before = queue.journal.marker.value.position[1]
                schedd.submit([cluster])
                assert queue.journal.marker.value.position[1] == before + 1
                assert len(waits) == len(log)

    run(client)


@pytest.mark.parametrize("count", [1, 3, 120])
def test_one_refusal_leaves_nothing_queued(run, count):
    def client(queue, connect, _):
        bad = {"RequestMemory": '"much"'}
        for place in {0, count // 2, count - 1}:
            for ad, jobs in ((AD | bad, [{}]), (AD, [{}] * 2001 + [bad])):
                with connect() as schedd, pytest.raises(RefusedError, match="RequestMemory"):
                    clusters = [Cluster(each, AD, [{}]) for each in schedd.new_clusters(count)]
                    clusters[place] = clusters[place]._replace(ad=ad, jobs=jobs)
                    schedd.submit(clusters)
        with connect() as schedd:
            ids = schedd.new_clusters(count)
            schedd.submit([Cluster(each, AD, [{}, {}]) for each in ids])
        assert list(queue.index.clusters) == ids

    run(client)


def test_a_spare_id_keeps_no_committed_submission_on_its_users_account():
    config = config_from_text("SHARED_POOL = true\nMAX_PENDING_MB_PER_USER = 1")
    with ClientAdmission(config).admit("ann") as usage:
        for _ in range(3):
            usage.receive(600_000)
            usage.settle(reserved=1, staged=1, jobs=1)
            usage.settle(reserved=1, staged=0, jobs=0)
        with pytest.raises(KunturError, match="MAX_PENDING_MB_PER_USER"):
            for _ in range(2):
                usage.receive(600_000)
                usage.settle(reserved=1, staged=1, jobs=1)


def test_submits_that_come_during_a_flush_share_the_next_one(tmp_path):
    def submit(schedd, cluster):
        with schedd:
            schedd.submit([Cluster(cluster, AD, [{}])])

    async def main(host):
        async with serving(host, tmp_path) as (queue, connect, _):
            asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(6))
            clients = [await asyncio.to_thread(connect) for _ in range(5)]
            ids = [await asyncio.to_thread(each.new_cluster) for each in clients]
            await queue.journal.stored()
            store, batches, flushed = BatchWriter.store, [], asyncio.Event()

            async def store_slowly(writer, commands):
                batches.append(commands)
                await flushed.wait()
                return await store(writer, commands)

            with mock.patch.object(BatchWriter, "store", store_slowly):
                queue.journal.write(["PING"])
                work = map(partial(asyncio.to_thread, submit), clients, ids)
                submits = [asyncio.create_task(each) for each in work]
                try:
                    await asyncio.to_thread(wait_until, lambda: len(queue.index.clusters) == 5)
                    assert not any(each.done() for each in submits)
                finally:
                    flushed.set()
                await asyncio.gather(*submits)
            assert len(batches) == 2

    with empty_host(tmp_path / "host") as host:
        asyncio.run(main(host))
