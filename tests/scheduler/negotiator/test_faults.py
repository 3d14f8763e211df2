"""A bug that one resource request or query sets off leaves the others alone."""

from structlog.testing import capture_logs
from support.negotiating import SimulatedPool

from kuntur.scheduler.negotiator import pool as pool_module
from kuntur.scheduler.negotiator.faults import answer_query
from kuntur.scheduler.negotiator.resource_requests import ResourceRequest


def failing_on_bug(function, ad_of):
    return lambda first, *rest: 1 / 0 if "Bug" in ad_of(first) else function(first, *rest)


def test_a_request_whose_search_fails_is_dropped_with_the_reason(monkeypatch):
    monkeypatch.setattr(
        pool_module, "job_terms", failing_on_bug(pool_module.job_terms, lambda ad: ad)
    )
    pool = SimulatedPool()
    pool.add_machine(4)
    bad, good = pool.submit("ann", 2, Bug="true"), pool.submit("ann", 2)
    with capture_logs() as logged:
        pool.match()
    assert (bad.running, good.running) == (0, 2)
    assert [(each["event"], each["job"]) for each in logged] == [("internal_error", "0.0")]
    assert "ZeroDivisionError" in pool.negotiation.requests.find("s", bad.name).fault


def test_a_request_that_cannot_be_read_does_not_hide_the_next(monkeypatch):
    before, pool = SimulatedPool(), SimulatedPool()
    bad, good = before.submit("ann", 1, Bug="true"), before.submit("ann", 1)
    demands = {each.autocluster: each.demand for each in before.negotiation.requests}
    reading = failing_on_bug(ResourceRequest.__post_init__, lambda request: request.ad)
    monkeypatch.setattr(ResourceRequest, "__post_init__", reading)
    with capture_logs() as logged:
        pool.negotiation.begin_interval({"s": demands}, pool.now)
    assert [each.autocluster for each in pool.negotiation.requests] == [good.name]
    assert [each["job"] for each in logged] == [f"{bad.name}.0"]


def test_a_query_that_fails_is_answered_with_the_error():
    assert "ZeroDivisionError" in answer_query("s", lambda: 1 / 0).error
