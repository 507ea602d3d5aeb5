"""The data of each benchmark posterior, in the form that the peers' models take."""

import json

import numpy as np

LOGISTIC = "logistic-10000x25"


def logistic_data(rows=10_000, columns=25):
    rng = np.random.default_rng(0)
    design = rng.normal(size=(rows, columns))
    logits = design @ rng.normal(size=columns) / np.sqrt(columns)
    return {"X": design, "y": 1.0 * (rng.logistic(size=rows) < logits)}


def load(shared_data, name):
    """Return the name of the peers' model function and its arguments."""
    if name == LOGISTIC:
        return "logistic", logistic_data() | {"prior_sd": 2.5}
    raw = json.loads((shared_data / "posteriors" / name / "data.json").read_text())
    data = {key: np.asarray(value) for key, value in raw.items()}
    stem = name.partition("-")[0]
    return PREPARED[stem](data) if stem in PREPARED else (stem, {"data": data})


def with_intercept(*columns):
    return np.column_stack([np.ones(len(columns[0])), *columns])


def interaction(first, second):
    return with_intercept(first, second, first * second)


def mesquite(data):
    sizes = "diam1", "diam2", "canopy_height", "total_height", "density"
    design = with_intercept(*(np.log(data[size]) for size in sizes), data["group"])
    return "linear", {"X": design, "y": np.log(data["weight"])}


def autoregression(data):
    y, order = data["y"], int(data["K"])
    design = with_intercept(*(y[order - lag : -lag] for lag in range(1, order + 1)))
    return "linear", {"X": design, "y": y[order:], "prior": (0, 10), "cauchy": 2.5}


PREPARED = {
    "kidiq": lambda d: (
        "linear",
        {"X": interaction(d["mom_hs"], d["mom_iq"]), "y": 1.0 * d["kid_score"], "cauchy": 2.5},
    ),
    "earnings": lambda d: (
        "linear",
        {"X": interaction(d["height"], d["male"]), "y": np.log(d["earn"])},
    ),
    "mesquite": mesquite,
    "kilpisjarvi_mod": lambda d: (
        "linear",
        {
            "X": with_intercept(d["x"]),
            "y": d["y"],
            "prior": np.array([[d["pmualpha"], d["pmubeta"]], [d["psalpha"], d["psbeta"]]]),
        },
    ),
    "sblrc": lambda d: ("linear", {"X": d["X"], "y": d["y"], "prior": (0, 10), "half_normal": 10}),
    "diamonds": lambda d: (
        "diamonds",
        {"X": d["X"][:, 1:] - d["X"][:, 1:].mean(axis=0), "y": d["Y"]},
    ),
    "arK": autoregression,
    "wells": lambda d: (
        "logistic",
        {"X": with_intercept(d["dist"] / 100, d["arsenic"]), "y": 1.0 * d["switched"]},
    ),
}
