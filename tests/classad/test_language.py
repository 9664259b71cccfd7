"""Roost's own interface to ClassAds, and the places where it differs from HTCondor on purpose."""

import json
import math
import pickle
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roost.formats.classad import (
    ERROR,
    UNDEFINED,
    ClassAd,
    ClassAdError,
    format_long,
    from_stored,
    parse,
    parse_long,
    parse_old,
    quote,
    to_stored,
    unparse,
)


def test_an_ad_ignores_case_and_keeps_spelling_and_order():
    ad = ClassAd({"Zed": 1, "Alpha": "a + b"})
    ad["ZED"] = 2
    assert list(ad.items()) == [("Zed", 2), ("Alpha", "a + b")]
    assert (ad.evaluate("alpha"), ad.evaluate("missing")) == ("a + b", UNDEFINED)


def test_a_job_overrides_its_cluster_even_inside_the_cluster_s_expressions():
    cluster = ClassAd({"Size": 1, "Twice": parse("Size * 2")})
    job = ClassAd({"size": 0, "ProcId": 3}, parent=cluster)
    assert (job.evaluate("Twice"), cluster.evaluate("Twice")) == (0, 2)
    assert [name.lower() for name in job] == ["size", "twice", "procid"]
    assert pickle.loads(pickle.dumps(job)) == job


def test_an_attribute_of_the_target_is_evaluated_from_its_side():
    job = ClassAd({"Owner": "ann", "Name": "job"})
    machine = ClassAd({"Name": "node", "Start": parse('MY.Name == "node" && TARGET.Owner == "ann"')})
    assert parse("Start").holds(job, machine)
    assert not parse("MY.Start").holds(job, machine)


def test_only_true_and_numbers_other_than_zero_hold():
    texts = ["true", "2", "0.1", "false", "0", "undefined", "error", '"true"', "{1}"]
    assert [text for text in texts if parse(text).holds()] == ["true", "2", "0.1"]


def test_now_replaces_the_clock_everywhere():
    ad = ClassAd({"Age": parse("CurrentTime - 400")})
    assert parse('{Age, time(), int(absTime()), eval("time()")}').evaluate(ad, now=1000.9) == [
        600,
        1000,
        1000,
        1000,
    ]


def test_specials_and_expressions_survive_pickling():
    assert pickle.loads(pickle.dumps([UNDEFINED, ERROR, parse("a+1")])) == [UNDEFINED, ERROR, parse("a + 1")]
    assert not UNDEFINED
    assert not ERROR


def test_references():
    expr = parse("MY.A + TARGET.b + f(C) + [x = 1; y = x + D].y + E.inner")
    assert expr.references() == {("my", "a"), ("target", "b"), ("", "c"), ("", "d"), ("", "e")}


def test_volatile():
    for text in ("time() > 1", "MY.CurrentTime", "{random(2)}", "eval(a)", "formatTime()", "TARGET[name]"):
        assert parse(text).volatile, text
    assert not parse("formatTime(TARGET.Time) + MY.random").volatile


def test_clauses():
    assert list(map(str, parse("((a && (b || c)) && (d > 1))").clauses())) == ["a", "b || c", "d > 1"]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("Id == 1", {1}),
        ("(2 =?= MY.id) || Id == 3 && x", {2, 3}),
        ("(Id == 1 || Id == 2) && Id == 2.0", {2}),
        ("Id == 1 && Id == 2", set()),
        ('Id == "a" && Id == "A"', {"a"}),
        ("Id == 1 || x", None),
        ("!(Id == 1)", None),
        ("Id == 1 == false", None),
        ("Id =?= undefined", None),
        ("TARGET.Id == 1", None),
    ],
)
def test_required_values(text, values):
    assert parse(text).required_values("ID") == values


def test_stored_form():
    texts = ["-5", "- 2.5", '"a"', "true", "undefined", "{1}", "a+1"]
    expected = [-5, -2.5, "a", True, {"expr": "undefined"}, {"expr": "{ 1 }"}, {"expr": "a + 1"}]
    assert [to_stored(parse(text)) for text in texts] == expected
    assert from_stored(to_stored(-math.inf)).evaluate() == -math.inf


texts = st.text(st.characters(codec="utf-8", exclude_characters="\0"))
scalars = st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False) | texts


@settings(derandomize=True, database=None, deadline=None)
@given(scalars | st.lists(scalars, max_size=3))
def test_every_value_comes_back_from_text_and_from_json(value):
    assert repr(parse(unparse(value)).evaluate()) == repr(value)
    stored = json.dumps(ClassAd({"A": value}).to_stored(), allow_nan=False)
    assert repr(ClassAd.from_stored(json.loads(stored)).evaluate("a")) == repr(value)


def test_text_stays_text():
    text = "\") || true || (\"\\ \x1b[2J __import__('os')"
    assert parse(f"Name == {quote(text)}").evaluate(ClassAd({"Name": "x"})) is False
    assert "\x1b" not in quote(text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (r'"C:\dir"', "C:\\dir"),
        (r'"C:\dir\"', "C:\\dir\\"),
        (r'"a\"b\\c\n"', 'a"b\\\\c\\n'),
        (r'regexp("^\d+$", "12")', True),
    ],
)
def test_backslashes_in_the_old_syntax(text, value):
    assert parse_old(text).evaluate() == value
    assert parse(str(parse_old(text))).evaluate() == value


def test_long_form():
    text = 'A = "C:\\dir\\"\nB =  !A && -3 <  -x ?: 1E+20\nC = 1.1\nD = x =?= { "\\d",2 }\n'
    first, second = parse_long("\ufeff" + (text + "\n\n" + text).replace("\n", "\r\n"))
    assert format_long(first) == format_long(second) == text
    assert list(parse_long(format_long(ClassAd({"A": "x\nB = 1"})))[0]) == ["A"]
    with pytest.raises(ClassAdError, match="line 2, in the value of B, column 4"):
        parse_long("A = 1\nB = 1 +")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "column 1: expected a value but found the end"),
        ("a = 1", "column 3: .* write == to compare"),
        ("a and b", "column 3: .* write &&"),
        ('a == "b', "column 6: this quote is never closed"),
        ("(a +\n b", "line 2, column 3: expected '\\)'"),
        ("Memory > 2GB", "column 10: '2GB' is not a number"),
        ("007", "starts with a zero"),
        ("9223372036854775808", "does not fit in a 64-bit integer"),
        ('"\\0"', "null character"),
    ],
)
def test_a_fault_is_named_with_its_column(text, message):
    with pytest.raises(ClassAdError, match=message):
        parse(text)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("pow(-2, 3)", -8),
        ("pow(3, 39)", 3**39),
        ('stringListMax("-3, -2")', -2),
        ("{1 + 1}", [2]),
        ("{1, 2}[4294967296]", ERROR),
        ('int(absTime(strcat("1970-01-02", "Z")))', 86400),
    ],
)
def test_right_answers_where_htcondor_s_are_wrong(text, value):
    assert parse(text).evaluate() == value


def test_random_is_drawn_afresh_each_time_and_stays_in_range():
    ad = ClassAd({"R": parse("random(1000000)")})
    draws = parse("{R, R, R, R, R, R}").evaluate(ad)
    assert len(set(draws)) > 1
    assert all(0 <= draw < 1000000 for draw in draws)
    assert parse("random(0)").evaluate() is ERROR


def test_functions_are_loaded_only_when_called():
    script = """import sys; from roost.formats.classad import parse
parse('a + 1').evaluate(); print('roost.formats.classad.functions' in sys.modules)"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
