import json
import sqlite3

import pytest

from kuntur.scheduler.schedd.history import HistoryFile
from kuntur.scheduler.schedd.jobs import Job, QueuedCluster
from kuntur.shared.classad import ClassAd
from kuntur.shared.client import Selection
from kuntur.shared.errors import KunturError


@pytest.fixture
def history(tmp_path):
    file = HistoryFile(tmp_path / "history.sqlite")
    clusters = [
        QueuedCluster(number, ClassAd({"Owner": owner, "C": '"\udcff"'}))
        for number, owner in ((1, '"ann"'), (2, '"bob"'))
    ]
    jobs = [Job(cluster, proc, {"P": f'"é{proc}"'}) for proc in (0, 1) for cluster in clusters]
    file.add(jobs)
    file.add(jobs[:2])
    return file


@pytest.mark.parametrize(
    ("selection", "ids"),
    [
        (Selection(), "2.1 1.1 2.0 1.0"),
        (Selection(clusters=[1]), "1.1 1.0"),
        (Selection(jobs=[(2, 0), (7, 7)]), "2.0"),
        (Selection(jobs=[(1, 0)], owners=["bob"]), "2.1 2.0 1.0"),
    ],
)
def test_each_named_job_comes_once_and_newest_first(history, selection, ids):
    page = history.page(selection, None, 10, forwards=False)
    assert " ".join(str(job.id) for _, job in page) == ids
    for _, job in page:
        expected = {"Owner": f'"{job.owner}"', "C": '"\udcff"', "P": f'"é{job.id.proc}"'}
        assert job.ad.attributes() == expected


def test_a_page_goes_on_where_the_last_ended(history):
    [(position, _)] = history.page(Selection(), None, 1, forwards=True)
    assert [str(job.id) for _, job in history.page(Selection(), position, 1, forwards=True)] == [
        "2.0"
    ]


def test_a_newer_format_is_refused(tmp_path):
    database = sqlite3.connect(tmp_path / "history.sqlite")
    database.execute("PRAGMA user_version = 99")
    database.close()
    with pytest.raises(KunturError, match="newer"):
        HistoryFile(tmp_path / "history.sqlite")


def test_texts_come_in_pieces_while_jobs_are_added(history):
    def jobs(cluster):
        own = {"Reason": '"\udcff"', "Code": "3"}
        shared = QueuedCluster(cluster, ClassAd())
        return [Job(shared, proc, own) for proc in range(2500)]

    history.add(jobs(3))
    pieces = history.texts(Selection(clusters=[3]), ["Reason", "Absent", "Code"])
    first = next(pieces)
    history.add(jobs(4))
    [second] = pieces
    assert sorted(job for job, _ in first + second) == [job.id for job in jobs(3)]
    assert json.loads(first[0][1]) == ['"\udcff"', None, "3"]
    [[(_, texts)]] = history.texts(Selection(jobs=[(4, 0)]), ["Code"])
    assert json.loads(texts)[0] == "3"
