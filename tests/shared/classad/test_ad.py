from kuntur.shared.classad import ERROR, UNDEFINED, ClassAd, clauses, is_true, parse, references


def test_names_ignore_case_and_keep_their_first_spelling():
    ad = ClassAd({"Cpus": "1", "Owner": '"ana"', "CPUS": "2"})
    ad.set("owner", "eva")
    assert ad.own() == {"Cpus": "2", "Owner": '"eva"'}
    ad.delete("cpus")
    ad.delete("absent")
    assert ad.own() == {"Owner": '"eva"'}
    assert "OWNER" in ad


def test_a_parents_expression_sees_the_childs_attributes():
    cluster = ClassAd({"Memory": "Base * (ProcId + 1)", "Base": "10", "ProcId": "-1"})
    job = ClassAd({"procid": "2"}, cluster)
    assert job.evaluate("Memory") == 30
    assert job.attributes() == {**cluster.own(), "ProcId": "2"}
    job.delete("ProcId")
    assert job.evaluate("Memory") == 0


def test_typed_readers_fall_back_on_other_types():
    ad = ClassAd({"Real": "2.9", "Text": '"x"', "Huge": "1e999", "Theirs": "TARGET.Real"})
    assert (ad.integer("Real"), ad.real("Real"), ad.boolean("Real")) == (2, 2.9, True)
    assert (ad.integer("Text", 7), ad.integer("Huge", 7), ad.string("Real", "no")) == (7, 7, "no")
    assert ad.real("Theirs", target=ad) == 2.9


def test_a_missing_attribute_is_not_borrowed_from_the_target():
    assert ClassAd().evaluate("Rank", ClassAd({"Rank": "5"})) is UNDEFINED


def test_text_that_does_not_parse_is_an_error_value():
    ad = ClassAd({"Bad": "1 +", "Uses": "Bad + 1"})
    assert ad.evaluate("Bad") is ad.evaluate("Uses") is ERROR


def test_changing_a_result_does_not_change_the_expression():
    expr = parse("{ {1}, [a = 1] }")
    numbers, ad = expr.evaluate()
    numbers.append(2)
    ad.set("a", 2)
    numbers, ad = expr.evaluate()
    assert (numbers, ad.evaluate("a")) == ([1], 1)


def test_only_true_and_nonzero_numbers_are_acted_on():
    assert all(map(is_true, [True, 2, -0.5]))
    assert not any(map(is_true, [False, 0, "true", [1], UNDEFINED, ERROR]))


def test_references_follow_the_ads_attributes():
    ad = ClassAd(
        {
            "Requirements": 'TARGET.Memory >= Need && Arch == "x" && [n = 1; m = n + Far].m',
            "Need": 'MY.Base * Need + eval("Hidden") + other["Disk"]',
            "Memory": "Unused",
        }
    )
    assert references(ad, ["Requirements"]) == (
        {"requirements", "need", "base"},
        {"memory", "arch", "far", "hidden", "disk"},
    )


def test_clauses_ignore_brackets_around_conjunctions():
    found = clauses(parse("((a && (b || c)) && (d > 1))"))
    assert list(map(str, found)) == ["a", "b || c", "d > 1"]
    assert found[2].evaluate(ClassAd({"d": "2"})) is True


def test_ads_in_a_list_are_the_callers_own_and_keep_their_scope():
    slot = ClassAd({"Base": "10", "Devices": "{ [ Size = Base + 1 ], { [ Size = 2 ] } }"})
    first, (second,) = slot.elements("Devices")
    assert (first.integer("Size"), second.integer("Size")) == (11, 2)
    first.set("Size", 0)
    assert slot.elements("Devices")[0].integer("Size") == 11
    assert slot.elements("Base") == slot.elements("Absent") == []
