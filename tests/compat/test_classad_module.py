"""Roost's `classad2` against the real one, and its `classad` against what HTCondor 23.9 answers."""

import copy
import datetime
import io
import os
import pickle
import subprocess
import sys
from pathlib import Path

import classad2 as real
import pytest

from roost.compat import classad as ours
from roost.compat.classad import version1
from roost.formats import classad as language

AD = r"""[B=1; a=B+c; s="x\\y\"é"; l={1,B,{2},[z=B]}; n=[y=2;x=B]; u=undefined; e=error; r=1.5; p=(1); m=-1;
    t=absTime("2020-01-02T03:04:05+01:00"); none={}; Requirements=TARGET.Cpus >= B; CC=x =?= "a/b"]"""


def described(value):
    if isinstance(value, list | tuple):
        return [described(item) for item in value]
    return type(value).__name__, repr(value)


USES = {
    "repr": lambda m, ad: repr(ad),
    "str": lambda m, ad: str(ad),
    "old": lambda m, ad: (ad.printOld(), ad.formatOld()),
    "json": lambda m, ad: ad.printJson(),
    "empty": lambda m, ad: [
        show(m.ClassAd()) for show in (str, repr, len, m.ClassAd.printOld, m.ClassAd.printJson)
    ],
    "items": lambda m, ad: list(ad.items()),
    "any case": lambda m, ad: (ad["b"], "cc" in ad, "zz" in ad, ad.get("zz", 5), len(ad)),
    "lookup": lambda m, ad: [ad.lookup(name) for name in ad],
    "eval": lambda m, ad: [ad.eval(name) for name in ("a", "b", "s", "n", "u", "e", "p", "t", "cc")],
    "no remembered scope": lambda m, ad: ad["p"].eval() + (ad["a"].eval() is m.Value.Undefined),
    "scope and target": lambda m, ad: m.ExprTree("a + TARGET.c").eval(ad, m.ClassAd({"c": 5})),
    "simplify": lambda m, ad: [m.ExprTree(text).simplify(ad) for text in ("a", "B + 1", "s")],
    "from python": lambda m, ad: m.ClassAd(
        {"a": b"x", "n": None, "e": m.Value.Error, "d": {"q": [1, {"w": 1.0}]}, "t": (True, "s"), "ad": ad}
    )["d"],
    "datetime": lambda m, ad: m.ClassAd({"t": datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)}),
    "expression value": lambda m, ad: list(
        m.ClassAd({"a": m.ExprTree("1"), "b": m.ExprTree("a+1")}).values()
    ),
    "change": lambda m, ad: (
        ad.pop("B"),
        ad.setdefault("q", 2),
        ad.update(R=[1]),
        ad.eval("a"),
        ad.printOld(),
    ),
    "equality": lambda m, ad: (
        ad == m.ClassAd(AD),
        ad == m.ClassAd(),
        m.ClassAd({"a": 1}) == m.ClassAd("[A=1]"),
    ),
    "tree equality": lambda m, ad: [
        m.ExprTree("a+1") == other for other in (m.ExprTree("a + 1"), m.ExprTree("2"), 2)
    ],
    "trees": lambda m, ad: (
        m.ExprTree(),
        m.ExprTree(m.ExprTree("a")),
        str(m.ExprTree("{1,[a=1]}")),
        bool(m.ExprTree("false")),
    ),
    "copies": lambda m, ad: (
        pickle.loads(pickle.dumps(ad)),
        copy.copy(ad).pop("b"),
        copy.deepcopy(ad),
        len(ad),
    ),
    "matches": lambda m, ad: [m.ClassAd({"Cpus": cpus}).matches(ad) for cpus in (0, 1, "x")],
    "symmetric": lambda m, ad: [
        ad.symmetricMatch(m.ClassAd(text)) for text in ("[Cpus=1]", "[Cpus=1;Requirements=TARGET.B]")
    ],
    "flatten": lambda m, ad: [
        ad.flatten(m.ExprTree(text))
        for text in ("B+1", "x*1024*1024", "x>B*2", "B?x:y", "strcat(x,B+1,(x))", "true&&x", "x&&B==2", "a-B")
    ],
    "references": lambda m, ad: [
        refs(m.ExprTree("a + TARGET.q + MY.w + MY.r")) for refs in (ad.internalRefs, ad.externalRefs)
    ],
    "quote": lambda m, ad: (quoted := m.quote('a"b\\c\né'), m.unquote(quoted)),
    "old ads": lambda m, ad: list(m.parseAds('# note\na=1\nb = "c\\d"\n\n\na=x+2\n')),
    "new ads": lambda m, ad: list(m.parseAds('[a="]"; /* ] */ b={[c=1]}][a=2]\n\n[a=3]\n')),
    "named parser": lambda m, ad: (m.parseOne("a=1", m.Parser.Old), m.parseOne("[a=1]", m.ParserType.New)),
    "merged": lambda m, ad: (m.parseOne(io.StringIO("a=1\nb=1\n\na=2\n")), m.parseOne("")),
    "next": lambda m, ad: (m.parseNext("[a=1][a=2]"), m.parseNext("")),
}


@pytest.mark.parametrize("use", USES)
def test_same_answers_as_classad2(use):
    assert described(USES[use](ours, ours.ClassAd(AD))) == described(USES[use](real, real.ClassAd(AD)))


@pytest.mark.parametrize("module", [real, ours], ids=["real", "ours"])
def test_same_exceptions_as_classad2(module):
    ad = module.ClassAd(AD)
    for error, misuse, argument in [
        (KeyError, ad.__getitem__, "zz"),
        (KeyError, ad.__delitem__, "zz"),
        (KeyError, ad.eval, "zz"),
        (TypeError, ad.__getitem__, 1),
        (TypeError, ad.matches, {}),
        (TypeError, ad.flatten, "a"),
        (TypeError, module.ClassAd, 1),
        (TypeError, module.ExprTree("1").eval, {}),
        (ValueError, module.unquote, "1"),
        (module.ClassAdException, module.ExprTree, "1 +"),
        (module.ClassAdException, module.ClassAd, "a = 1"),
    ]:
        with pytest.raises(error):
            misuse(argument)


def test_every_public_name_of_classad2_exists():
    assert {name for name in dir(real) if name[0] != "_"} - {"classad2_impl"} == set(ours.__all__)
    for kind in ("ClassAd", "ExprTree"):
        assert {name for name in dir(getattr(real, kind)) if name[0] != "_"} <= set(dir(getattr(ours, kind)))


@pytest.mark.parametrize(
    "text", ["[a=1] [a=2]\n// end\n", "\ufeffa = 1\r\n\r\na = 2", "a=1\n*** Offset = 0\na=2\n"]
)
def test_a_file_is_read_one_ad_at_a_time(tmp_path, text):
    (tmp_path / "ads").write_text(text)
    with open(tmp_path / "ads") as file:
        assert [ours.parseNext(file)["a"], ours.parseNext(file)["a"], ours.parseNext(file)] == [1, 2, None]


@pytest.mark.parametrize("text", ["a = 1\nb =\n", "[a=1][a="])
def test_faulty_input_is_reported_rather_than_dropped(text):
    with pytest.raises(ours.ClassAdException, match="expected a value"):
        list(ours.parseAds(text))


def test_wrapping_copies_nothing_and_spares_the_parent():
    cluster = language.ClassAd({"Owner": "ann"})
    job = language.ClassAd({"ProcId": 0}, cluster)
    ad = ours.ClassAd.wrap(job)
    ad["Rank"] = ours.ExprTree("ProcId + 1")
    assert ad.unwrap() is job
    assert job.evaluate("rank") == 1
    del ad["owner"]
    assert list(ad) == ["Rank", "ProcId"]
    assert cluster["Owner"] == "ann"


def test_version_1_expressions_remember_their_ad():
    ad = version1.ClassAd("[b=1; a=b+1; u=undefined; t=absTime(0)]")
    assert (ad["a"].eval(), int(ad["a"]), float(ad["a"]), (ad["a"] * 3).eval()) == (2, 2, 2.0, 6)
    assert ad["u"] is version1.Value.Undefined
    assert not ad["u"]
    assert ad.eval("t") == datetime.datetime(1970, 1, 1)


def test_version_1_builds_expressions():
    x = version1.Attribute("x")
    assert str((x == 1).and_(version1.Attribute("y") > "s").or_(True)) == 'x == 1 && y > "s" || true'
    assert str(2 * (x + 1) - (x - 1)) == "2 * (x + 1) - (x - 1)"
    assert str(x.is_(None)) == "x is undefined"
    assert str(version1.Function("strcat", "a", x)) == 'strcat("a",x)'
    assert version1.Literal(version1.ExprTree("1+1")).sameAs(version1.Literal(2))
    assert version1.ExprTree("{1,2}")[-1] == 2


def test_version_1_truth_and_errors():
    assert [bool(version1.ExprTree(text)) for text in ("true", "false", "x")] == [True, False, False]
    with pytest.raises(version1.ClassAdEvaluationError):
        bool(version1.ExprTree("error"))
    with pytest.raises(SyntaxError, match="column 4"):
        version1.ExprTree("1 +")
    with pytest.raises(version1.ClassAdValueError):
        version1.ClassAd({"a": object()})
    with pytest.raises(StopIteration):
        version1.parseNext("")


def test_version_1_calls_registered_functions():
    version1.register(lambda count: [1 / count], "reciprocalInList")
    assert version1.ExprTree("reciprocalInList(2)[0]").eval() == 0.5
    assert version1.ExprTree("reciprocalInList(0)").eval() is version1.Value.Error


def test_both_modules_are_importable_under_their_own_names():
    script = "import classad, classad2; print(classad.Attribute('a') + 1, classad2.ClassAd.__module__)"
    environment = os.environ | {"PYTHONPATH": str(Path(ours.__file__).parents[1] / "modules")}
    output = subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)
    assert output == "a + 1 roost.compat.classad.objects\n"
