from xml.etree import ElementTree

import pytest

from fastinfer.graph import DAG, drawing

needs_graphviz = pytest.mark.skipif(not drawing.can_render(), reason="Graphviz is not installed")


def drawn_text(dag):
    return [node.text for node in ElementTree.fromstring(dag.to_svg()).iterfind(".//{*}text")]


@needs_graphviz
def test_names_stay_text():
    names = ['a"];x[', "<b>bold</b>", "back\\N\\", "&lt; &", "a:b", "node", "größe", "{a|b}"]
    dag = DAG([(names[0], name) for name in names[1:]], plates={'"}<p>': names[1:3]})
    assert sorted(drawn_text(dag)) == sorted([*names, '"}<p>'])
    assert drawn_text(DAG(nodes=["bell\a"])) == ["bell\\x07"]


def test_plates_nest_and_observed_nodes_are_shaded():
    plates = {"pupil": ["y"], "school": ["u", "y"]}
    dag = DAG([("m", "u"), ("u", "y")], observed="y", plates=plates, plate_sizes={"school": 8})
    source = dag.to_dot()
    marks = ['"m"', '"school (8)"', '"u"', '"pupil"', '"y", fillcolor=lightgray', "}"]
    assert sorted(marks, key=source.index) == marks
    assert source.count("lightgray") == 1
