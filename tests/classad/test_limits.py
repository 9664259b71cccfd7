"""Large expressions work, and those that would never finish are cut off."""

import pickle
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from roost.formats.classad import ERROR, UNDEFINED, ClassAd, ClassAdError, Style, parse, regexp, unparse
from roost.formats.classad.run import Run
from roost.formats.classad.values import MAX_CHARACTERS, MAX_NESTING, MAX_REFERENCE_DEPTH, MAX_TOKENS


def test_five_thousand_alternatives():
    expr = parse(" || ".join(f"ClusterId == {number}" for number in range(5000)))
    answers = [expr.evaluate(ClassAd({"ClusterId": value})) for value in (4999, 5000, 7.0, "7", UNDEFINED)]
    assert answers == [True, False, True, ERROR, UNDEFINED]
    assert expr.required_values("ClusterId") == set(range(5000))
    assert pickle.loads(pickle.dumps(expr)) == expr


def test_other_long_flat_expressions():
    ad = ClassAd({"C": 1999, "P": 1})
    assert parse(" || ".join(f"(C == {number} && P == 1)" for number in range(2000))).holds(ad)
    assert (
        parse("".join(f"C == {number} ? {-number} : " for number in range(2000)) + "0").evaluate(ad) == -1999
    )
    assert parse(" + ".join(["P"] * 5000)).evaluate(ad) == 5000


NESTINGS = [
    "({})",
    "!{}",
    "{{{}}}",
    "[a={}]",
    "int({})",
    "ifThenElse(x,1,{})",
    "({} || x)",
    "(x && {})",
    "{}.a",
    "{}[0]",
    "x ?: {}",
    "x ? {} : 1",
    "({} * 1 + 1 < 1 == 1 && 1 || 1)",
]


@pytest.mark.parametrize("layer", NESTINGS)
def test_whatever_nesting_is_accepted_can_be_used(layer):
    text = "y"
    with pytest.raises(ClassAdError, match=f"limit of {MAX_NESTING} levels"):
        for _ in range(MAX_NESTING + 2):
            deepest = parse(text)
            text = layer.format(text)
    assert deepest.evaluate(ClassAd({"x": 0})) is not ERROR
    assert ("", "y") in deepest.references()
    assert parse(unparse(deepest, Style.PRETTY)) == deepest


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("(" * 100_000, "nested deeper"),
        ("1+" * MAX_TOKENS + "1", "words and symbols"),
        (" " * MAX_CHARACTERS + "1", "characters"),
        ("/* " * 100_000, "never closed"),
        ("9" * 100_000, "64-bit"),
    ],
    ids=range(5),
)
def test_text_past_a_limit_is_refused(text, message):
    with pytest.raises(ClassAdError, match=message):
        parse(text)


def ladder(first, step, length):
    return ClassAd(
        {"A0": parse(first)} | {f"A{n + 1}": parse(step.replace("X", f"A{n}")) for n in range(length)}
    )


def test_numbers_that_double_are_computed():
    assert ladder("1", "X + X", 60).evaluate("A60") == 2**60


@pytest.mark.parametrize(
    ("first", "step"),
    [
        ('"ab"', "strcat(X, X)"),
        ('"ab"', "join(X, X, X, X)"),
        ('"ab"', 'replaceAll(".", X, X)'),
        ("1", "{X, X}"),
        ("A60", "X + X"),
        ('eval("A0") + eval(strcat("A0 + ", "A60"))', "X + X"),
    ],
)
def test_other_things_that_double_give_error(first, step):
    assert ladder(first, step, 60).evaluate("A60") is ERROR


def test_a_chain_of_references_has_a_limit():
    ad = ladder("0", "X + 1", MAX_REFERENCE_DEPTH + 1)
    assert ad.evaluate(f"A{MAX_REFERENCE_DEPTH}") == MAX_REFERENCE_DEPTH
    assert ad.evaluate(f"A{MAX_REFERENCE_DEPTH + 1}") is ERROR


def test_patterns_that_backtrack_without_end_are_answered():
    ad = ClassAd({"Text": "a" * 2000 + "b"})
    assert parse('regexp("(a+)+$", Text)').evaluate(ad) is False
    assert parse('regexp("^(a|aa)*b$", Text)').evaluate(ad) is True
    assert parse('regexp(".*.*.*c", Text)').evaluate(ad) is False
    assert parse(r'regexp("(a+)+\\1$", Text)').evaluate(ad) is ERROR


def grow_pattern(inner):
    shapes = [
        "{}{}",
        "({}|{})",
        "(?:{})*{}",
        "({})+?{}",
        "({}){{1,2}}{}",
        "(?={}){}",
        "{}(?!{})",
        "(?>{}){}",
        "(?i:{})?{}",
    ]
    return st.builds(str.format, st.sampled_from(shapes), inner, inner)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    st.recursive(
        st.sampled_from(["a", "b", "A", ".", "[^a]", "^a", "b$", "(?<=a)b", "a++"]),
        grow_pattern,
        max_leaves=5,
    ),
    st.text("ab", max_size=6),
)
def test_the_bounded_matcher_agrees_with_python_s(pattern, text):
    bounded = regexp.compile_regex(pattern, "")._program
    expected = [list(match.regs) for match in re.finditer(pattern, text)]
    assert list(bounded.matches(text.encode(), Run())) == expected
