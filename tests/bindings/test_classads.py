"""`classad2` beside HTCondor's own, and what `classad` adds to it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

quick = settings(max_examples=150, deadline=None, derandomize=True, database=None)

names = st.sampled_from(["a", "b", "Memory", "x_1", "odd name"])
texts = st.text(st.sampled_from("ab \\\"'$(é\t#[];"), max_size=6)
constants = st.none() | st.booleans() | st.integers(-(2**63) + 1, 2**63 - 1) | texts
constants |= st.integers(-999, 999).map(lambda number: number / 8)
values = st.recursive(
    constants,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(names, inner),
    max_leaves=6,
)
ads = st.dictionaries(names, values)
operators = st.sampled_from(["+", "-", "*", "<", "==", "=?=", "&&", "||"])
expressions = st.recursive(
    st.sampled_from(["a", "b", "Memory", "unknown", "1", "2.5", '"a"', "true", "undefined"]),
    lambda inner: (
        st.builds("({} {} {})".format, inner, operators, inner)
        | st.builds("ifThenElse({}, {}, {})".format, inner, inner, inner)
    ),
    max_leaves=5,
)
scalars = st.dictionaries(st.sampled_from(["a", "b", "Memory"]), st.integers(0, 9) | st.booleans())


@pytest.mark.slow
@quick
@given(ads)
def test_an_ad_holds_and_prints_python_values_alike(same, data):
    same(
        """
        ad = classad2.ClassAd(data)
        copies = [*map(classad2.ClassAd, [repr(ad), str(ad)]), pickle.loads(pickle.dumps(ad))]
        repr(ad), str(ad), list(ad.items()), len(ad), "MEMORY" in ad, copies
        """,
        data=data,
    )


@pytest.mark.slow
@quick
@given(expressions, scalars)
def test_expressions_evaluate_alike(same, text, mine):
    same(
        """
        ad, expr = classad2.ClassAd(mine), classad2.ExprTree(text)
        ad["e"] = expr
        (
            str(expr), expr.eval(), expr.eval(ad), expr.simplify(ad), ad["e"], ad.eval("e"),
            ad.printOld(), ad.printJson(),
            # Where there is no reference, HTCondor gives an empty name.
            [name for name in ad.internalRefs(expr) if name],
            [name for name in ad.externalRefs(expr) if name],
        )
        """,
        text=text,
        mine=mine,
    )


@quick
@given(expressions, scalars, scalars)
def test_flattening_keeps_the_value(ours, text, known, later):
    before, after = ours.run(
        """
        expr, whole = classad2.ExprTree(text), classad2.ClassAd(later | known)
        whole["flat"] = classad2.ClassAd(known).flatten(expr)
        expr.eval(whole), whole.eval("flat")
        """,
        text=text,
        known=known,
        later=later,
    )
    assert before == after


@quick
@given(texts)
def test_quoting(same, text):
    code = "classad2.quote(text), classad2.unquote(classad2.quote(text))"
    assert same(code, text=text)[1] == text


@pytest.mark.slow
@quick
@given(st.lists(ads.filter(bool), max_size=3), st.sampled_from([repr, str]))
def test_ads_are_read_from_a_file_one_at_a_time(ours, data, form):
    written, one_by_one, together = ours.run(
        f"""
        import io
        written = [classad2.ClassAd(each) for each in data]
        text = "/* [ */".join(map({form.__name__}, written))
        file = io.StringIO(text)
        written, list(iter(lambda: classad2.parseNext(file), None)), list(classad2.parseAds(text))
        """,
        data=data,
    )
    assert written == one_by_one == together


@pytest.mark.parametrize(
    "code",
    [
        r'classad2.parseOne("a = 1\nb = \"x\\y\"\n\nc = 3")',
        r'list(classad2.parseAds("# note\na = 1\n\n\nb = 2\n"))',
        'classad2.parseOne(""), classad2.parseNext(""), classad2.parseNext("[a=1][b=2]")',
        'classad2.ClassAd("[x=1]").matches(classad2.ClassAd("[Requirements = TARGET.x == 1]"))',
        'classad2.ClassAd("[Requirements=true]").symmetricMatch(classad2.ClassAd("[x=1]"))',
        'classad2.ExprTree("{1, x}").eval(), classad2.ExprTree("relTime(5)").eval()',
        'classad2.ClassAd({"t": __import__("datetime").datetime(2020, 1, 2)})["t"]',
        'classad2.ClassAd({"a": b"x", "b": (1, 2), "c": float("inf")})',
        'raised(classad2.ClassAd().eval, "a")[0], raised(classad2.ClassAd().lookup, "a")[0]',
        '"ClassAdException" in raised(classad2.ExprTree, "1 +")',
        '"ValueError" in raised(classad2.unquote, "a")',
        "[(each.name, each.value) for each in [*classad2.Value, *classad2.Parser]]",
    ],
)
def test_single_cases(same, code):
    same(code)


def test_a_mistake_in_a_file_of_ads_is_raised_with_its_line(ours):
    error = ours.run(r'raised(list, classad2.parseAds("\ufeffa = 1\r\n\r\nb = 2\r\nc = +\r\n"))')
    assert "ClassAdException" in error and "line 4" in error[-1]
    assert ours.run("classad2.lastError()") == error[-1]


def test_version_1_builds_expressions_with_operators(ours):
    assert ours.run(
        """
        import classad
        cpus, ad = classad.Attribute("Cpus"), classad.ClassAd({"Cpus": 3, "Gpu": {"Memory": 8}})
        double = (cpus + 1) * 2
        (
            str(double), double.eval(ad), str((1 < cpus).and_(cpus != "x")),
            str(classad.Function("strcat", "a", cpus)), int(ad.lookup("Cpus")), ad["Gpu"],
            bool(cpus), bool(cpus.eval()), raised(classad.parseNext, "")[0],
        )
        """
    ) == [
        *("(Cpus + 1) * 2", 8, '(Cpus > 1) && (Cpus != "x")', 'strcat("a",Cpus)', 3),
        *({"Memory": 8}, False, False, "StopIteration"),
    ]
