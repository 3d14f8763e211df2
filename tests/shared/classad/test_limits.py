"""Hostile ads end in an error; large honest ones work."""

import gc
import random
import threading
import time

import pytest

from kuntur.shared.classad import ERROR, ClassAd, ClassAdSyntaxError, parse, references
from kuntur.shared.classad.functions import re2_search
from kuntur.shared.classad.functions.regexps import compile_pattern, time_limit
from kuntur.shared.classad.limits import MAX_LENGTH, MAX_NESTING, MAX_TOKENS, Budget

NESTERS = [("(", ")"), ("{", "}"), ("[a=", "]"), ("-", ""), ("", ".a"), ("int(", ")"), ("x?", ":1")]


def ladder(step, bottom, rungs=60):
    """An ad in which each attribute is `step`, with @ standing for the next."""
    texts = {f"a{n}": step.replace("@", f"a{n + 1}") for n in range(rungs)}
    return ClassAd({**texts, f"a{rungs}": bottom})


@pytest.mark.slow
@pytest.mark.parametrize(
    "ad",
    [
        ladder("@ + @", "1"),
        ladder("isError(@) || isError(@)", "1"),
        ladder("{@, @}", "1"),
        ladder("strcat(@, @)", '"' + "x" * 1000 + '"'),
        ladder('replaceAll("x", @, "xxxxxxxx")', '"x"'),
        ladder("@ + 1", "1", rungs=5000),
        ladder("-" * 100 + "@", "1", rungs=100),
        ladder("evalInEachContext(@, {MY, MY})", "1"),
        ladder("join(@, split(@))", '"' + "x " * 20_000 + '"', rungs=1),
        ladder("string({" + "MY," * 10_000 + "1})", "1", rungs=1),
        ladder("eval(@)", '"eval(a1)"', rungs=1),
        ladder('regexp("(?=a)(a+)+$", @)', '"' + "a" * 80 + '!"', rungs=1),
        ladder('replace("[ab]*c", @, "")', '"' + "a" * 900_000 + '"', rungs=1),
    ],
    ids=range(13),
)
def test_costly_evaluation_is_an_error(ad):
    assert ad.evaluate("a0") is ERROR


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "value"),
    [
        (" || ".join(f'Name == "n{n}"' for n in range(2000)), True),
        (" + ".join(["size(Name)"] * 2000), 10_000),
        ("".join(f'Name == "n{n}" ? {n} : ' for n in range(2000)) + "0", 1999),
        (" ?: ".join(["Missing"] * 2000 + ["Name"]), "n1999"),
    ],
    ids=["or", "sum", "conditional", "default"],
)
def test_long_flat_chains_work(text, value):
    ad = ClassAd({"Name": '"n1999"', "Long": str(parse(text))})
    assert ad.evaluate("Long") == value
    assert "name" in references(ad, ["Long"])[0]


@pytest.mark.parametrize(("before", "after"), NESTERS)
def test_nesting_works_up_to_the_limit_and_no_further(before, after):
    depth = MAX_NESTING - 1
    expr = parse(before * depth + "x" + after * depth)
    assert str(parse(str(expr))) == str(expr)
    assert expr.evaluate() is not ERROR
    assert references(ClassAd(), [str(expr)]) == (set(), {"x"})
    with pytest.raises(ClassAdSyntaxError, match="nested more than"):
        parse(before * (depth + 1) + "x" + after * (depth + 1))


def test_operators_between_brackets_count_towards_depth():
    def nested(levels):
        return "int(" * levels + "x" + " ?: 1 + 1 && 1 || 1 ? 1 : 0)" * levels

    assert parse(str(parse(nested(49)))).evaluate() == 1
    with pytest.raises(ClassAdSyntaxError, match="nested more than"):
        parse(nested(140))


def test_oversized_text_is_refused():
    with pytest.raises(ClassAdSyntaxError, match="longer than"):
        parse('"' + "x" * MAX_LENGTH + '"')
    with pytest.raises(ClassAdSyntaxError, match="tokens"):
        parse("1+" * MAX_TOKENS + "1")


def test_references_survive_an_eval_that_rebuilds_itself():
    assert references(ClassAd({"a": 'eval("a")'}), ["a"]) == ({"a"}, set())


def test_a_pattern_that_would_backtrack_gets_its_answer():
    assert parse(f'regexp("(a+)+$", "{"a" * 80}!")').evaluate() is False
    assert parse(f'regexp("[ab]*c", "{"a" * 900_000}")').evaluate() is False


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_two_engines_agree():
    chance, compared = random.Random(1), 0
    pieces = [*"aAb1 .^$|*+?()[]-,{}", "(?i)", "(?:", "[^", "{2}", "{1,}", "[a-c]", "[:alpha:]"]
    pieces += ["\\" + letter for letter in "dDwWsSbAzZ1.-]\\"]
    pieces += ["{0}", "{01}", "{1,02}", "{,2}", "{0,1000000000}"]
    for _ in range(12_000):
        pattern = "".join(chance.choices(pieces, k=chance.randint(1, 6)))
        subject = "".join(chance.choices("aAb1 -]{},.\\", k=chance.randint(0, 5)))
        options = chance.choice(["", "i", "ms"])
        if compiled := compile_pattern(pattern, options):
            found = re2_search.search(pattern, options, subject, Budget())
            assert found in (None, bool(compiled.search(subject.encode()))), (pattern, subject)
            compared += found is not None
    assert compared > 2000


def spin(seconds):
    deadline = time.thread_time() + seconds
    while time.thread_time() < deadline:
        sum(range(1000))


def test_a_search_does_not_pay_for_other_threads_or_for_waiting():
    other = threading.Thread(target=spin, args=[0.4])
    with time_limit(budget := Budget()):
        other.start()
        while other.is_alive():
            other.join(0.01)
    assert budget.steps > 200_000


def test_a_search_does_not_pay_for_collecting_garbage():
    with time_limit(Budget()):
        before = gc.get_stats()
        _garbage = [[] for _ in range(2 * gc.get_threshold()[0])]
        assert gc.get_stats() == before
    assert gc.isenabled()
