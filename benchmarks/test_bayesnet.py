"""Bayesian networks beside pyAgrum's engines, and beside R's bnlearn where Rscript has it."""

import gzip
import itertools
import json
import shutil
import subprocess

import numpy as np
import pytest

from fastinfer import DAG, bayesnet

gum = pytest.importorskip("pyagrum")
gum.setNumberOfThreads(1)

NETWORKS = ["alarm", "hepar2", "andes", "pigs", "pathfinder"]
ENGINES = {"pyagrum_shafer_shenoy": gum.ShaferShenoyInference, "pyagrum_lazy": gum.LazyPropagation}


@pytest.fixture
def bif(shared_data, tmp_path):
    """A network's file, unzipped since pyAgrum needs that."""

    def find(name):
        [source] = (shared_data / "networks").glob(f"{name}.bif*")
        contents = source.read_bytes()
        path = tmp_path / f"{name}.bif"
        path.write_bytes(gzip.decompress(contents) if source.suffix == ".gz" else contents)
        return str(path)

    return find


@pytest.fixture
def bnlearn():
    """Runs a line in a waiting R process, so that R's start is not timed."""
    if not shutil.which("Rscript"):
        pytest.skip("Rscript is not on the path")
    loop = (
        'input <- file("stdin", "r"); while (length(line <- readLines(input, 1)))'
        '{ eval(parse(text = line)); cat("done\\n"); flush(stdout()) }'
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(["Rscript", "-e", loop], **pipes) as process:

        def run(line):
            print(line, file=process.stdin, flush=True)
            return process.stdout.readline() == "done\n"

        if not run("library(bnlearn)"):
            pytest.skip("R has no bnlearn")
        yield run


def measure(benchmark, group, function, rounds, setup=None):
    benchmark.group = group
    return benchmark.pedantic(function, setup=setup, rounds=rounds, warmup_rounds=rounds > 1)


def random_evidence(net, count):
    """Sampled rows, each seen on its own random tenth of the variables."""
    rng = np.random.default_rng(0)
    rows = bayesnet.sample(net, count, rng=rng).to_dict("records")
    chosen = (rng.choice(net.variables, len(net) // 10, replace=False) for _ in rows)
    return [{str(v): row[v] for v in names} for row, names in zip(rows, chosen, strict=True)]


def with_gaps(frame):
    return frame.mask(np.random.default_rng(1).random(frame.shape) < 0.1)


def our_marginals(net, evidence):
    answer = bayesnet.query(net, evidence)
    return [answer[name].probabilities for name in answer]


def peer_marginals(engine, evidence):
    engine.setEvidence(evidence)
    engine.makeInference()
    return [engine.posterior(node) for node in range(engine.BN().size())]


def learner_of(frame, source, tmp_path):
    """pyAgrum's learner, with the data already loaded and encoded."""
    frame.to_csv(tmp_path / "data.csv", index=False, na_rep="?")
    learner = gum.BNLearner(str(tmp_path / "data.csv"), source, ["?"])
    learner.setNumberOfThreads(1)
    return learner


@pytest.mark.parametrize("library", ["fastinfer", *ENGINES])
@pytest.mark.parametrize("name", NETWORKS)
def test_new_evidence(benchmark, bif, name, library):
    net, peer = bayesnet.read(bif(name)), gum.loadBN(bif(name))
    cases = random_evidence(net, 10)
    engine = net if library == "fastinfer" else ENGINES[library](peer)
    marginals = our_marginals if library == "fastinfer" else peer_marginals
    group = f"all marginals, 10 sets of evidence: {name}"
    measure(benchmark, group, lambda: [marginals(engine, case) for case in cases], rounds=3)


@pytest.mark.parametrize("library", ["fastinfer", *ENGINES])
@pytest.mark.parametrize("name", NETWORKS)
def test_first_query(benchmark, bif, name, library):
    net, peer = bayesnet.read(bif(name)), gum.loadBN(bif(name))
    cases = itertools.cycle(random_evidence(net, 10))

    def first(fresh, evidence):
        if library == "fastinfer":
            return our_marginals(fresh, evidence)
        return peer_marginals(ENGINES[library](peer), evidence)

    group = f"first query, compiling included: {name}"
    measure(benchmark, group, first, rounds=9, setup=lambda: ((net.copy(), next(cases)), {}))


@pytest.mark.parametrize("library", ["fastinfer", "pyagrum_lazy"])
def test_munin1(benchmark, bif, shared_data, library):
    expected = json.loads((shared_data / "networks/expected/munin1.json").read_text())
    evidence = expected["cases"][0]["evidence"]
    net, peer = bayesnet.read(bif("munin1")), gum.loadBN(bif("munin1"))
    run = {
        "fastinfer": lambda: our_marginals(net, evidence),
        "pyagrum_lazy": lambda: peer_marginals(gum.LazyPropagation(peer), evidence),
    }
    measure(benchmark, "first query, compiling included: munin1", run[library], rounds=1)


@pytest.mark.parametrize("library", ["fastinfer", *ENGINES])
def test_predict(benchmark, bif, library):
    net, peer = bayesnet.read(bif("alarm")), gum.loadBN(bif("alarm"))
    frame, group = with_gaps(bayesnet.sample(net, 10_000, rng=0)), "predict 10,000 rows of alarm"
    if library == "fastinfer":
        measure(benchmark, group, lambda: bayesnet.predict(net, frame, "HR", threads=1), rounds=9)
        return
    records = frame.drop(columns="HR").to_dict("records")
    rows = [{name: cell for name, cell in row.items() if isinstance(cell, str)} for row in records]
    engine = ENGINES[library](peer)
    engine.setTargets({"HR"})

    def loop():
        for row in rows:
            engine.setEvidence(row)
            engine.posterior("HR")

    measure(benchmark, group, loop, rounds=1)


@pytest.mark.parametrize("library", ["fastinfer", "pyagrum", "bnlearn"])
@pytest.mark.parametrize("name", ["alarm", "hepar2", "pathfinder"])
def test_sample(benchmark, bif, request, name, library):
    group = f"sample 100,000 rows: {name}"
    if library == "fastinfer":
        net = bayesnet.read(bif(name))
        measure(benchmark, group, lambda: bayesnet.sample(net, 100_000, threads=1), rounds=9)
    elif library == "pyagrum":
        peer = gum.loadBN(bif(name))
        measure(benchmark, group, lambda: gum.BNDatabaseGenerator(peer).drawSamples(100_000), 1)
    else:
        run = request.getfixturevalue("bnlearn")
        assert run(f'net <- read.bif("{bif(name)}")')
        assert measure(benchmark, group, lambda: run("rows <- rbn(net, 100000)"), rounds=5)


@pytest.mark.parametrize("library", ["fastinfer", "pyagrum", "bnlearn"])
@pytest.mark.parametrize("name", ["alarm", "hepar2"])
def test_fit(benchmark, bif, request, tmp_path, name, library):
    net, group = bayesnet.read(bif(name)), f"fit 100,000 rows: {name}"
    frame = bayesnet.sample(net, 100_000, rng=0)
    if library == "fastinfer":
        measure(benchmark, group, lambda: bayesnet.fit(net.dag, frame, 1.0, threads=1), rounds=15)
    elif library == "pyagrum":
        peer = gum.loadBN(bif(name))
        learner = learner_of(frame, peer, tmp_path)
        learner.useSmoothingPrior(1.0)
        measure(benchmark, group, lambda: learner.learnParameters(peer.dag()), rounds=5)
    else:
        run = request.getfixturevalue("bnlearn")
        assert run(f'net <- read.bif("{bif(name)}"); dag <- bn.net(net); rows <- rbn(net, 100000)')
        assert measure(benchmark, group, lambda: run("fitted <- bn.fit(dag, rows)"), rounds=5)


@pytest.mark.parametrize(
    "form", ["integers", "objects", "strings", "polars_enums", "polars_strings"]
)
def test_fit_from_other_columns(benchmark, bif, form):
    net = bayesnet.read(bif("alarm"))
    if form.startswith("polars"):
        polars = pytest.importorskip("polars")
        frame = bayesnet.sample(net, 100_000, rng=0, backend="polars")
        frame = frame.cast(polars.String) if form == "polars_strings" else frame
    elif form == "integers":
        frame = bayesnet.sample(net, 100_000, rng=0).apply(lambda c: c.cat.codes).astype(int)
    else:
        frame = bayesnet.sample(net, 100_000, rng=0).astype(str if form == "strings" else object)
    group = "fit 100,000 rows: alarm"
    measure(benchmark, group, lambda: bayesnet.fit(net.dag, frame, 1.0, threads=1), rounds=9)


@pytest.mark.parametrize("library", ["fastinfer", "pyagrum"])
def test_em(benchmark, bif, tmp_path, library):
    net, group = bayesnet.read(bif("alarm")), "a fit by two E steps, 5,000 rows of alarm"
    frame = with_gaps(bayesnet.sample(net, 5_000, rng=0))
    if library == "fastinfer":
        options = {"max_iterations": 2, "tol": 0, "threads": 1}
        measure(benchmark, group, lambda: bayesnet.fit(net.dag, frame, 1.0, **options), rounds=9)
        return
    peer = gum.loadBN(bif("alarm"))
    learner = learner_of(frame, peer, tmp_path)
    learner.useSmoothingPrior(1.0)
    learner.useEM(1e-12)
    learner.EMsetMaxIter(1)  # It does not count its first E step.
    measure(benchmark, group, lambda: learner.learnParameters(peer.dag()), rounds=1)
    assert learner.EMnbrIterations() == 1


@pytest.mark.parametrize("library", ["fastinfer", "pyagrum"])
def test_structure(benchmark, bif, tmp_path, library):
    net, group = bayesnet.read(bif("alarm")), "structure of alarm from 20,000 rows"
    frame = bayesnet.sample(net, 20_000, rng=0)
    if library == "fastinfer":
        dag = measure(benchmark, group, lambda: bayesnet.learn_structure(frame), rounds=5)
    else:
        learner = learner_of(frame, gum.loadBN(bif("alarm")), tmp_path)
        learner.useGreedyHillClimbing()
        learner.useScoreBIC()
        learner.useNoPrior()
        arcs = measure(benchmark, group, learner.learnDAG, rounds=3).arcs()
        dag = DAG([map(learner.nameFromId, a) for a in arcs], net.variables)
    gap = bayesnet.score(dag, frame) - bayesnet.score(net.dag, frame)
    benchmark.extra_info["bic_above_the_true_graph"] = gap
    print(f"\n{library}: BIC {gap:+.0f} against the true graph")


@pytest.mark.parametrize("library", ["fastinfer", "pyagrum"])
@pytest.mark.parametrize("name", ["alarm", "pigs", "pathfinder"])
def test_load(benchmark, bif, name, library):
    path, load = bif(name), bayesnet.read if library == "fastinfer" else gum.loadBN
    measure(benchmark, f"load {name}", lambda: load(path), rounds=5)
