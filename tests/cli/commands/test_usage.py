import csv

from kuntur.cli.commands.usage import usage_csv, usage_table
from kuntur.shared.classad import ClassAd, literal, parse
from kuntur.shared.client.usage import UsagePeriod, add_up
from kuntur.shared.job.accounting import RunRecord, to_earlier_runs

HOUR = 3600


def job(**values):
    return ClassAd({name: literal(value) for name, value in values.items()})


def finished(label):
    return job(Label=label, JobCurrentStartDate=1, LastRemoteWallClockTime=HOUR, CompletionDate=9)


def report(jobs, start=0, end=99 * HOUR):
    return add_up(jobs, [parse("Label")], UsagePeriod(start, end), now=10 * HOUR)


def test_evicted_and_running_runs_count_as_far_as_they_fall_in_the_period():
    run = {"JobCurrentStartDate": 8 * HOUR, "ShadowBday": 8 * HOUR, "CpusProvisioned": 4}
    jobs = [job(Label="a", EarlierRuns=[[HOUR, 3 * HOUR, 4 * HOUR, 1]], **run), finished("b")]
    lines = [line.split() for line in usage_table(report(jobs, 2 * HOUR, 9 * HOUR), ["Label"])]
    assert lines[1:] == [[name, "1", "2", "6.00", "2.00", "100.0"] for name in ("a", "Total")]


def test_merging_old_runs_keeps_their_sum():
    merged = to_earlier_runs([RunRecord(start, start + 1, 2) for start in range(200)])
    assert len(merged) == 50
    assert (sum(run[2] for run in merged), sum(run[3] for run in merged)) == (400, 200)


def test_csv_cells_cannot_be_formulas_or_break_rows():
    labels = ["=1+1", " @x", "\t+cmd", "-2", 'a,"b"\nc']
    rows = list(csv.reader(usage_csv(report(map(finished, labels)), ["Label"]).splitlines()))
    assert {row[0] for row in rows[1:]} == {"'=1+1", "' @x", "' +cmd", "-2", 'a,"b" c'}
