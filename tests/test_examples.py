import runpy
from pathlib import Path

import pytest

import fastinfer as fi

NETWORK = Path(__file__).parent.parent / "examples" / "belief_network.py"


@pytest.mark.parametrize("evidence", [{"level": 3.6, "probe": 0.7}, {"rain": 60, "probe": 0.5}])
def test_the_belief_network_agrees_with_quadrature_and_monte_carlo(evidence):
    model = runpy.run_path(NETWORK)["river"]().condition(**evidence)
    post = fi.laplace(model, order=2, rng=0)
    for truth in (fi.quadrature(model, rtol=1e-6), fi.importance(model, draws=100_000, rng=1)):
        assert post.log_evidence == pytest.approx(truth.log_evidence, abs=0.01)
        for node in model.unknown_names:
            sd = truth.sd(node)
            assert post.mean(node) == pytest.approx(truth.mean(node), abs=0.02 * sd)
            assert post.sd(node) == pytest.approx(sd, rel=0.02)
            assert post.interval(node, 0.9) == pytest.approx(truth.interval(node, 0.9), abs=sd / 20)


def test_the_belief_network_runs_as_a_script(capsys):
    runpy.run_path(NETWORK, run_name="__main__")
    assert capsys.readouterr().out.count("P(runoff > 40)") == 6
