"""What is worked out for pictures and timelines, without a pool."""

import json
import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.scheduler.schedd.monitoring import LoadHistory
from kuntur.scheduler.web import scatter_plot
from kuntur.scheduler.web.dag_layout import MAX_COLUMNS, MAX_ROWS, lay_out
from kuntur.scheduler.web.job_rows import job_row
from kuntur.scheduler.web.pages.job import timeline_steps
from kuntur.scheduler.web.pages.pool import chart
from kuntur.shared.classad import ClassAd
from kuntur.shared.errors import KunturError
from kuntur.shared.eventlog.events import Event, EventType
from kuntur.shared.job.dag_graph import Graph, GraphNode, read_graph
from kuntur.shared.protocol.client.web import LoadSample


def graph(names, children, failed=()):
    nodes = [GraphNode(name, "failed" if name in failed else "done", 0, 0, "") for name in names]
    return Graph(1, 1, nodes, children)


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.integers(0, 300), st.integers(1, 300), st.randoms(use_true_random=False))
def test_each_node_is_in_one_box_after_its_parents(size, reach, random):
    names = [f"{random.choice('abcdefghijklmn')}{index}" for index in range(size)]
    later = [{n + random.randint(1, reach) for _ in range(2)} for n in range(size)]
    layout = lay_out(graph(names, [[child for child in each if child < size] for each in later]))
    where = {node.name: box.x for box in layout.boxes for node in box.nodes}
    assert sum(len(box.nodes) for box in layout.boxes) == len(where) == size
    assert all(
        where[names[n]] <= where[names[c]] for n in range(size) for c in later[n] if c < size
    )
    columns = Counter(box.x for box in layout.boxes)
    assert len(columns) <= MAX_COLUMNS and max(columns.values(), default=0) <= MAX_ROWS


def test_thousands_of_like_nodes_share_a_box_that_shows_their_worst():
    names = [*(f"map{n}" for n in range(3000)), "sum", "plot"]
    join_node = len(names)
    layout = lay_out(graph(names, [*[[join_node]] * 3000, [], [], [3000, 3001]], failed={"map7"}))
    maps, *ends = layout.boxes
    assert (maps.label, maps.state, maps.counts) == ("map*", "failed", {"done": 2999, "failed": 1})
    assert [box.parents for box in ends] == [{maps}] * 2 and len(layout.edges) == 2


def test_an_edge_is_weak_if_every_path_behind_it_is():
    shape = graph("abcd", [[4, 2], [4], [], [], [2, 3]])._replace(weak_edges=[(4, 2), (4, 3)])
    layout = lay_out(read_graph(json.dumps(shape)))
    strong = {box.label: [each.label for each in box.strong_parents] for box in layout.boxes}
    assert strong == {"a": [], "b": [], "c": ["a"], "d": []}
    assert sorted(is_weak for _, is_weak in layout.edges) == [False, True, True, True]


def test_a_graph_of_the_first_release_opens():
    assert read_graph(b'[1,1,[["a","done",0,0,""]],[[]]]') == graph("a", [[]])


@pytest.mark.parametrize(
    "content",
    [b"\xff", b"[" * 10**5, b"{}", *(json.dumps(graph("a", c)) for c in ([], [[1]], [[0]]))],
    ids=range(6),
)
def test_a_damaged_graph_file_is_named(content):
    with pytest.raises(KunturError, match="damaged"):
        lay_out(read_graph(content))


def test_a_week_of_samples_is_kept_ever_more_coarsely():
    trend, end = LoadHistory(), 8 * 86400
    for time in range(10, end + 1, 10):
        trend.add(LoadSample(time, 8, 8 * (time // 10 % 2), 0, 0, 0))
    for seconds, busy in ((3600, {0, 8}), (86400, {4}), (7 * 86400, {4})):
        samples = trend.since(end - seconds)
        assert 350 <= len(samples) <= 361 and {each.busy for each in samples[:-1]} == busy
        assert chart(samples, {"cores": "Cores"}).lines[0].points.startswith("0,0.00 ")


def test_a_timeline_falls_back_on_the_ad_where_events_are_gone():
    times = {"QDate": "100", "JobStartDate": "200", "EnteredCurrentStatus": "300"}
    job = job_row(ClassAd({"JobStatus": "4", "ExitCode": "3", **times}))
    assert [step.title for step in timeline_steps(job, [])] == ["Submitted", "Started", "Failed"]
    end = Event(EventType.JOB_TERMINATED, 0, 0, 300.5, {"ReturnValue": 3})
    assert [step.title for step in timeline_steps(job, [end])][1:] == [
        "Started",
        "Exited with code 3",
    ]


def test_every_point_of_a_scatter_plot_lies_in_its_frame():
    chance = random.Random(1)
    values = [0, 1, -3, 1e-300, 1e-9, 2.5, 1e140, 1e300, 10**400, 2**60, 2**60 + 1, "a", True, None]
    for _ in range(500):
        xs, ys = (chance.choices(chance.sample(values, 3), k=8) for _ in "xy")
        if plot := scatter_plot.scatter_plot(xs, ys):
            for x, y, *_ in [*plot.points, *plot.means]:
                assert scatter_plot.LEFT <= x <= scatter_plot.RIGHT
                assert scatter_plot.TOP <= y <= scatter_plot.BOTTOM


def test_learning_rates_get_a_logarithmic_axis_and_seeds_do_not():
    plot = scatter_plot.scatter_plot([1e-4, 1e-3, 1e-2, 1e-1] * 500, list(range(1, 2001)))
    assert plot.is_log == (True, False)
    assert [label for _, label in plot.x_ticks] == ["0.0001", "0.001", "0.01", "0.1"]
    assert len(plot.means) == 4 and len(plot.points) < 500
