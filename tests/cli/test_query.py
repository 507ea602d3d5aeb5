import json

import pytest

from fastinfer import bayesnet
from fastinfer.cli import main
from tests.bayesnet.examples import sprinkler


@pytest.fixture
def path(tmp_path):
    net = sprinkler()
    net.add("a=b", [">=7", "<7"], [0.25, 0.75])
    bayesnet.write(net, tmp_path / "net.xml")
    return str(tmp_path / "net.xml")


def test_json_has_every_digit(path, capsys):
    assert main(["query", path, "--evidence", "wet=yes", "a=b=>=7", "--json"]) == 0
    document = json.loads(capsys.readouterr().out)
    assert document["evidence"] == {"wet": "yes", "a=b": ">=7"}
    assert document["marginals"]["rain"]["yes"] == pytest.approx(0.4581 / 0.6471, abs=1e-14)


def test_the_table_shows_the_targets(path, capsys):
    assert main(["query", path, "--do", "cloudy=yes", "-t", "rain"]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert lines[1:3] == [["rain", "no", "0.200000"], ["yes", "0.800000"]]


def test_a_sampled_answer_has_errors_and_a_check(path, capsys):
    assert (
        main(["query", path, "--method", "gibbs", "--draws", "200", "--seed", "0", "--json"]) == 0
    )
    document = json.loads(capsys.readouterr().out)
    assert document["check"]["passed"]
    assert 0 < document["standard_errors"]["wet"]["yes"] < 0.02


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-e", "wet"], "VARIABLE=STATE"),
        (["-e", "wte=yes"], "Did you mean 'wet'"),
        (["-e", "wet=yes", "-e", "wet=no"], "both"),
        (["-e", "wet=yes", "rain=no", "sprinkler=no"], "impossible"),
    ],
)
def test_mistakes_are_one_line(path, capsys, words, message):
    assert main(["query", path, *words]) == 1
    assert message in capsys.readouterr().err
