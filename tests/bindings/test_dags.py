"""`htcondor2.dags` beside HTCondor's own."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kuntur.scheduler.dagman.parser import read_dag

BUILD = """
    from htcondor2 import dags
    edges = {"all": dags.ManyToMany(), "one": dags.OneToOne(), "two": dags.Grouper(2, 2),
             "odd": dags.Slicer(slice(1, None, 2))}
    dag, made = dags.DAG(), []
    for number, (options, parents) in enumerate(layers):
        macros = [{"x": f'{index} "\\\\'} for index in range(4)]
        layer = dag.layer(name=f"L{number}", vars=macros, **options)
        for parent, kind in parents.items():
            if int(parent) < number:
                layer.add_parents(made[int(parent)], edge=edges[kind])
        made.append(layer)
    path = dags.write_dag(dag, folder)
    lines = [line for line in path.read_text().splitlines() if not line.startswith("#")]
    # The two number their join nodes in different orders.
    joins = {}
    for line in lines:
        if line.startswith("PARENT") and "__JOIN__" in line:
            joins.setdefault([w for w in line.split() if "__JOIN__" in w][0], []).append(line)
    (
        sorted(line for line in lines if "__JOIN__" not in line),
        sorted([line.replace(join, "J") for line in pair] for join, pair in joins.items()),
        [sorted(node.name for node in each) for each in (dag.roots, dag.leaves, dag.walk())],
        [sorted(node.name for node in layer.walk_ancestors()) for layer in made],
    )
"""
options = st.fixed_dictionaries(
    {},
    optional={
        "retries": st.integers(0, 2),
        "priority": st.integers(-1, 1),
        "category": st.just("c"),
        "pre_skip_exit_code": st.just(3),
    },
)
parents = st.dictionaries(st.integers(0, 3), st.sampled_from(["all", "one", "two", "odd"]))


@pytest.mark.slow
@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(st.lists(st.tuples(options, parents), min_size=1, max_size=5))
def test_layers_make_the_same_dag_file(same, tmp_path_factory, layers):
    same(BUILD, layers=layers, folder=tmp_path_factory.getbasetemp() / "dag")


def test_every_option_is_written_as_dagman_reads_it(ours, tmp_path):
    path = ours.run(
        """
        from htcondor2 import dags
        dag = dags.DAG(
            {"DAGMAN_MAX_JOBS_IDLE": 5}, {"Project": '"x"'}, {"slow": 2}, dags.DotConfig("a b.dot"),
            node_status_file=dags.NodeStatusFile("status", 30, True),
        )
        first = dag.layer(
            name="a", vars=[{}, {}], noop=True, done={1: True}, dir="my dir", category="slow",
            pre=dags.Script("pre", [1], retry=True), abort=dags.DAGAbortCondition(1, 2),
        )
        first.child_subdag(name="b", dag_file="inner.dag")
        dag.final(name="last")
        str(dags.write_dag(dag, folder))
        """,
        folder=tmp_path,
    )
    dag = read_dag([path], directory=str(tmp_path))
    assert [(node.name, node.noop) for node in dag.nodes.values()] == [
        *(("a:0", True), ("a:1", True), ("b:0", False), ("last", False))
    ]
    assert dag.nodes["a:0"].directory == str(tmp_path / "my dir")
    assert "MAXJOBS slow 2\n" in (tmp_path / "dagfile.dag").read_text()


@pytest.mark.parametrize(
    ("build", "error"),
    [
        ('dag.layer(name="a:b")', "LayerNameContainsSeparator"),
        ('dag.layer(name="a", vars=[{"x": "1\\nJOB b c"}])', "line break"),
        ('dag.layer(name="a").child_layer(dags.OneToOne(), name="b", vars=[{}, {}])', "OneToOne"),
        ('dag.layer(name="a").child_layer(dags.Grouper(2), name="b")', "IncompatibleGrouper"),
        ('dag.layer(name="a").child_layer(name="b", vars=[]).child_layer(name="c")', "no nodes"),
    ],
)
def test_a_dag_that_cannot_be_right_writes_nothing(ours, tmp_path, build, error):
    ours.run(f"from htcondor2 import dags\ndag = dags.DAG()\n{build}")
    raised = ours.run("raised(dags.write_dag, dag, folder)", folder=tmp_path)
    assert "DAGsException" in raised and error in " ".join(raised)
    assert not list(tmp_path.iterdir())


def test_a_rescue_file_marks_its_nodes_as_done(ours, tmp_path):
    (tmp_path / "dagfile.dag.rescue001").write_text("DONE a:0\n")
    (tmp_path / "dagfile.dag.rescue002").write_text("# note\r\nDONE a:1\r\nRETRY a:0 2\r\n")
    done = ours.run(
        """
        from htcondor2 import dags
        dag = dags.DAG()
        layer = dag.layer(name="a", vars=[{}, {}])
        dags.rescue(dag, dags.find_rescue_file(folder))
        layer.done
        """,
        folder=tmp_path,
    )
    assert done == {"1": True}
