import gzip
import re

import numpy as np
import pytest

import fastinfer as fi
from fastinfer import bayesnet
from tests.bayesnet import examples
from tests.bayesnet.examples import assert_same_network

BIF = """network lawn { property author = "a; {b}"; }
variable rain { type discrete [ 2 ] { no, größer }; }
variable hose { type discrete [ 3 ] { <5, a/b, 12+ }; }
variable wet { type discrete [ 2 ] { no, yes }; }
probability ( rain ) { table 0.8, 0.2; }
probability ( hose ) { table 0.5, 0.25, 0.25; }
probability ( wet | rain, hose ) {
  (größer, 12+) 0.1, 0.9; // a comment; with (marks)
  (no, a/b) 0.7, 0.3; /* and
  another */ (größer, <5) 0.4, 0.6;
  default 1, 0;
}
"""
OLD_BIF = """// JavaBayes quotes its names, and puts the variable's own state slowest.
probability ("wet" "rain" "hose") { table 1 .7 1 .4 1 .1  0 .3 0 .6 0 .9 ; }
variable "rain" { type discrete[2] { "no" "größer" }; property "position = (1, 2)" ; }
variable "hose" { type discrete[3] { "<5" "a/b" "12+" }; }
variable "wet" { type discrete[2] { "no" "yes" }; }
probability ("rain") { table 0.8 0.2; }
probability ("hose") { table 0.5 0.25 0.25; }
"""
NET = """class lawn { inputs = (); HR_Desc = "100% {wet};
on two lines";
discrete node rain { states = ("no" "größer"); }
node hose { label = "say \\"hi\\""; states = ("<5" "a/b" "12+"); }
node wet { states = (no yes); }
potential (rain |) { data = (0.8 0.2); }
potential (hose) { data = (0.5 0.25 0.25); experience = (3); }
potential (wet | rain hose) { data = (((1 0) % rain = no
  (0.7 0.3) (1 0)) ((0.4 0.6) (1 0)
  (0.1 0.9))); }
}
"""
XMLBIF = """<?xml version="1.0"?>
<BIF VERSION="0.3"><NETWORK><!-- a comment -->
<VARIABLE><NAME> rain </NAME><OUTCOME>no</OUTCOME><OUTCOME>größer</OUTCOME></VARIABLE>
<VARIABLE TYPE="nature"><NAME>hose</NAME>
<OUTCOME>&lt;5</OUTCOME><OUTCOME>a/b</OUTCOME><OUTCOME>12+</OUTCOME></VARIABLE>
<VARIABLE><NAME>wet</NAME><OUTCOME>no</OUTCOME><OUTCOME>yes</OUTCOME></VARIABLE>
<DEFINITION><FOR>rain</FOR><TABLE>0.8 0.2</TABLE></DEFINITION>
<DEFINITION><FOR>hose</FOR><TABLE>0.5 0.25 0.25</TABLE></DEFINITION>
<DEFINITION><FOR>wet</FOR><GIVEN>rain</GIVEN><GIVEN>hose</GIVEN><TABLE>1 0 0.7 0.3 1 0
0.4 0.6 1 0 0.1 0.9</TABLE></DEFINITION>
</NETWORK></BIF>
"""
XDSL = """<smile version="1.0" id="lawn"><nodes>
<cpt id="rain"><state id="no"/><state id="größer"/><probabilities>0.8 0.2</probabilities></cpt>
<cpt id="hose"><state id="&lt;5"/><state id="a/b"/><state id="12+"/>
<probabilities>0.5 0.25 0.25</probabilities></cpt>
<cpt id="wet"><state id="no"/><state id="yes"/><parents>rain hose</parents>
<probabilities>1 0 0.7 0.3 1 0 0.4 0.6 1 0 0.1 0.9</probabilities></cpt>
</nodes></smile>
"""
UAI = "BAYES\n3\n2 3 2\n3\n3 0 1 2 # wet\n1 0\n1 1\n"
UAI += "12\n1 0 .7 .3 1 0\n.4 .6 1 0 .1 .9\n2 .8 .2\n3 .5 .25 .25"
JSON = """{"nodes": ["y", "x"], "cpds": {
"x": {"coefficients": {"(Intercept)": [1]}, "variance": [4], "parents": []},
"y": {"coefficients": {"(Intercept)": [0], "x": [0.5]}, "variance": [1], "parents": ["x"]}}}"""
WET = [[[1, 0], [0.7, 0.3], [1, 0]], [[0.4, 0.6], [1, 0], [0.1, 0.9]]]
ODD = [
    "<5",
    ">=7.5",
    "1.5",
    "1e5",
    "a b",
    " a",
    "a,b",
    "(0, 5]",
    'q"\\',
    "größe",
    "a;}",
    "//x",
    "5%",
]
ODD += ["table", "node", "line\nbreak", "<b>&amp;", "a_b", "0", "probability_x", "bell\a"]
SAVINGS = {
    "plain": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "latin1": lambda text: text.encode("latin-1"),
    "gzip": lambda text: gzip.compress(b"\n\n" + text.encode()),
}


@pytest.fixture
def read(tmp_path):
    def read(contents):
        path = tmp_path / "network"
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return bayesnet.read(path)

    return read


def odd_network():
    rng, net = np.random.default_rng(0), bayesnet.Network("variable <net>")
    net.add("all", ODD, rng.dirichlet(np.ones(len(ODD))))
    for name in ODD:
        net.add(name, [name, "other"], rng.dirichlet([1, 1], len(ODD)), ["all"])
    net.add("last", 3, rng.dirichlet([1, 1, 1], (2, 2)), [ODD[7], ODD[0]])
    return net


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("text", [BIF, OLD_BIF, NET, XMLBIF, XDSL], ids=lambda text: text[:5])
def test_every_format_gives_the_same_network_however_saved(read, text, saving):
    expected = bayesnet.Network()
    expected.add("rain", ["no", "größer"], [0.8, 0.2])
    expected.add("hose", ["<5", "a/b", "12+"], [0.5, 0.25, 0.25])
    expected.add("wet", ["no", "yes"], WET, ["rain", "hose"])
    assert_same_network(read(SAVINGS[saving](text)), expected)


def test_uai_json_and_deterministic_nodes(read):
    np.testing.assert_array_equal(read(UAI).table("2"), WET)
    assert bayesnet.query(read(JSON))["y"] == pytest.approx((0.5, 2**0.5))
    gate = (
        '<deterministic id="d"><state id="a"/><state id="b"/><parents>hose</parents>'
        "<resultingstates>b a b</resultingstates></deterministic></nodes>"
    )
    assert read(XDSL.replace("</nodes>", gate)).table("d").tolist() == [[0, 1], [1, 0], [0, 1]]


@pytest.mark.parametrize("suffix", [".bif", ".net", ".xml", ".BIF.gz"])
def test_writing_keeps_every_digit_and_every_name(tmp_path, suffix):
    for net in odd_network(), examples.random_network(np.random.default_rng(0), 30, zeros=0.2):
        bayesnet.write(net, tmp_path / f"net{suffix}")
        assert_same_network(bayesnet.read(tmp_path / f"net{suffix}"), net)


@pytest.mark.parametrize("suffix", [".bif", ".net", ".bifxml"])
def test_pyagrum_reads_what_is_written(tmp_path, suffix):
    gum, net = pytest.importorskip("pyagrum"), odd_network()
    bayesnet.write(net, tmp_path / f"net{suffix}")
    peer = gum.loadBN(str(tmp_path / f"net{suffix}"))
    engine = gum.LazyPropagation(peer)
    for position, marginal in enumerate(bayesnet.query(net).values()):
        np.testing.assert_allclose(engine.posterior(position).toarray(), marginal, atol=1e-6)


@pytest.mark.parametrize("suffix", ["bif", "net", "bifxml", "xdsl", "uai"])
def test_what_pyagrum_writes_is_read(tmp_path, suffix):
    gum = pytest.importorskip("pyagrum")
    gum.initRandom(1)
    peer = gum.fastBN("a{x|y}->c{u|v|w}<-b[4]; a->d<-c; b->d")
    gum.saveBN(peer, str(tmp_path / f"net.{suffix}"))
    net, engine = bayesnet.read(tmp_path / f"net.{suffix}"), gum.LazyPropagation(peer)
    name = str(peer.idFromName("d")) if suffix == "uai" else "d"
    np.testing.assert_allclose(bayesnet.query(net)[name], engine.posterior("d").toarray(), 1e-5)


def test_xml_may_declare_its_encoding(read):
    text = XMLBIF.replace("?>", ' encoding="Shift_JIS"?>', 1).replace("größer", "大雨")
    assert read(text.encode("shift_jis")).states("rain") == ["no", "大雨"]


@pytest.mark.slow
@pytest.mark.parametrize(("suffix", "reader"), [("bif", "BIF"), ("net", "NET"), ("xml", "XMLBIF")])
def test_pgmpy_reads_what_is_written(tmp_path, suffix, reader):
    readers, net = pytest.importorskip("pgmpy.readwrite"), odd_network()
    bayesnet.write(net, tmp_path / f"net.{suffix}")
    peer = getattr(readers, f"{reader}Reader")(str(tmp_path / f"net.{suffix}")).get_model()
    for name, written in zip(net, peer.nodes, strict=True):
        values = np.moveaxis(peer.get_cpds(written).values, 0, -1)
        np.testing.assert_array_equal(values, net.table(name))


@pytest.mark.parametrize(
    ("path", "original"), [("net/alarm.net", "alarm.bif"), ("net/Pigs.net", "pigs.bif.gz")]
)
def test_other_tools_files_agree_with_the_bif(shared_data, path, original):
    net, expected = (bayesnet.read(shared_data / "networks" / name) for name in (path, original))
    assert net.dag == expected.dag
    for name in net:
        axes = [net.dag.parents(name).index(parent) for parent in expected.dag.parents(name)]
        np.testing.assert_allclose(
            net.table(name).transpose(*axes, -1), expected.table(name), 0, 2e-6
        )


@pytest.mark.parametrize("name", ["alarm", "insurance"])
def test_pyagrums_files_read_as_it_reads_them(shared_data, name):
    path = shared_data / f"networks/xmlbif/{name}.bifxml"
    peer, net = pytest.importorskip("pyagrum").loadBN(str(path)), bayesnet.read(path)
    for variable in net:
        table, family = peer.cpt(variable), [*net.dag.parents(variable), variable]
        axes = [table.names[::-1].index(member) for member in family]
        np.testing.assert_allclose(net.table(variable), table.toarray().transpose(axes), atol=1e-4)


def test_other_tools_small_files_have_the_right_tables(shared_data):
    def load(path):
        return bayesnet.read(shared_data / "networks" / path)

    assert load("xmlbif/dog.xml").table("dog-out")[0, 1].tolist() == [0.97, 0.03]
    assert load("xdsl/rain.xdsl").table("grass_wet")[1, 1].tolist() == [0.1, 0.9]
    assert load("xdsl/sample_bn.xdsl").table("Forecast")[1].tolist() == [0.1, 0.3, 0.6]
    for path, name in [("uai/ChestClinic.uai", "7"), ("net/asia.net", "D")]:
        assert bayesnet.query(load(path))[name].probabilities[0] == pytest.approx(0.4359706)
    refusals = {"uai/simple5.uai": "MARKOV", "uai/pedigree1.uai": "sums to"}
    for path, message in (refusals | {"gaussian/Example.net": "continuous"}).items():
        with pytest.raises(fi.FileFormatError, match=message):
            load(path)


@pytest.mark.parametrize(
    ("text", "old", "new", "message"),
    [
        (BIF, "0.7, 0.3", "0.7, 0.2", r"line 9: P\(wet \| rain=no, hose=a/b\) sums to 0.9"),
        (BIF, "0.4, 0.6", "0.4, O.6", "line 10: .*'O.6'"),
        (BIF, "0.7, 0.3", "0.7, 0.2, 0.1", "line 9: .*3 numbers"),
        (BIF, "(no, a/b)", "(no, a/c)", "line 9: .*Did you mean 'a/b'"),
        (BIF, "(no, a/b)", "(größer, 12+)", "line 9: .*twice"),
        (BIF, "default 1, 0;", "", r"P\(wet \| rain=no, hose=<5\) is missing"),
        (BIF, "[ 3 ]", "[ 4 ]", "line 3: .*4 states"),
        (BIF, "wet | rain", "wet | rian", "line 7: .*Did you mean 'rain'"),
        (BIF, "( rain ) { table", "( rain | wet ) { default", "cycle: rain -> wet -> rain"),
        (BIF, "1, 0;\n}", "1,", "line 11: .*cut short"),
        (BIF, "probability ( hose ) { table 0.5, 0.25, 0.25; }", "", "line 3: 'hose' has no table"),
        (NET, "0.1 0.9", "0.1 0.8", "line 10: .*sums to 0.9"),
        (NET, "node wet", "decision wet", "line 5: 'wet' is a decision node"),
        (NET, "data = (0.8 0.2)", "model_data = (x)", "line 6: .*expressions"),
        (XMLBIF, "nature", "decision", "line 4: 'hose' is a decision node"),
        (XMLBIF, "0.1 0.9", "0.1 -0.9", "line 10: .*-0.9"),
        (XMLBIF, "</NETWORK>", "", "line 11: the XML is broken"),
        (XMLBIF, "<BIF ", '<!DOCTYPE a [<!ENTITY e "ee">]><BIF ', "line 2: .*entity 'e'"),
        (XMLBIF, "<BIF ", '<!DOCTYPE a [<!ENTITY e SYSTEM "other">]><BIF ', "entity 'e'"),
        (XDSL, "</nodes>", '<utility id="u"/></nodes>', "line 7: 'u' is a utility node"),
        (UAI, ".1 .9", ".1 .8", "line 10: .*sums to 0.9"),
        (UAI, "BAYES\n3", "BAYES\n999999999999", "line 5: .*0 states"),
        (UAI, "BAYES", "a,b", "line 1: this is no BIF"),
        (JSON, "[4]", "[-4]", "variance"),
    ],
    ids=lambda value: re.sub(r"\W", "", value)[:12],
)
def test_a_broken_file_is_explained_with_its_line(read, text, old, new, message):
    with pytest.raises(fi.FileFormatError, match=message):
        read(text.replace(old, new))


def test_small_files_cannot_ask_for_huge_memory(read, monkeypatch):
    names = [f"v{index}" for index in range(30)]
    variables = "".join(f"variable {name} {{ type discrete [2] {{a, b}}; }}" for name in names)
    for parents in names[1:], names[6:]:
        with pytest.raises(fi.FileFormatError, match="limit"):
            read(f"{variables} probability (v0 | {', '.join(parents)}) {{ default 1, 0; }}")
    monkeypatch.setattr("fastinfer.bayesnet.formats._MAX_BYTES", 2**20)
    with pytest.raises(fi.FileFormatError, match="limit"):
        read(gzip.compress(b" " * 2**23))
    with pytest.raises(fi.FileFormatError, match="damaged"):
        read(gzip.compress(BIF.encode())[:-20])


def mutate(contents, rng):
    pieces = re.findall(rb"[\w.]+|.", contents, re.DOTALL)
    extras = [
        b"9" * 30,
        b"-1",
        b"nan",
        b"1e999",
        b'"',
        b"/*",
        b"\xff",
        b"\0",
        b"&e;",
        b"0",
        b"[" * 999,
    ]
    for _ in range(rng.integers(1, 4)):
        at, source = rng.integers(len(pieces), size=2)
        choices = [], pieces[source : source + rng.integers(1, 9)], [extras[source % len(extras)]]
        pieces[at : at + rng.integers(3)] = choices[rng.integers(3)]
    return b"".join(pieces[: None if rng.random() < 0.9 else at])


@pytest.mark.parametrize("count", [150, pytest.param(1500, marks=pytest.mark.slow)])
@pytest.mark.parametrize("text", [BIF, OLD_BIF, NET, XMLBIF, XDSL, UAI, JSON], ids=lambda t: t[:5])
def test_a_mutated_file_is_a_valid_network_or_a_clear_error(read, text, count):
    rng, refused = np.random.default_rng(0), 0
    for _ in range(count):
        try:
            net = read(mutate(text.encode(), rng))
        except fi.FileFormatError:
            refused += 1
        else:
            assert bayesnet.query(net).log_evidence == pytest.approx(0, abs=1e-12)
    assert count / 2 < refused < count
