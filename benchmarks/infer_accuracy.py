"""How often `fi.infer` passes, and how wrong it is when it does, over many seeds.

python -m benchmarks.infer_accuracy DATA_FOLDER [SEEDS [NAME_PART ...]]
"""

import sys
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np

import fastinfer as fi
from tests import hard_posteriors as hard
from tests import reference_posteriors as rp


def reference_case(folder, name):
    truth = {q: (each["mean"], each["sd"]) for q, each in rp.reference(folder, name).items()}
    return rp.model(folder, name), truth


def report(name, model, truth, seeds):
    methods, errors, began = Counter(), [(0, 0)], time.process_time()
    for seed in range(seeds):
        with warnings.catch_warnings(action="ignore", category=fi.InferenceWarning):
            post = fi.infer(model, rng=seed, threads=1)
        methods[post.method if post.check.passed else "FAILED"] += 1
        if post.check.passed:
            errors.append(hard.worst_errors(post, truth))
    mean_error, sd_error = np.max(errors, axis=0)
    seconds = (time.process_time() - began) / seeds
    print(
        f"{name[:24]:24} {mean_error:6.3f} sd {sd_error:6.1%} {seconds:7.3f} s  {dict(methods)}",
        flush=True,
    )


def main(folder, seeds=20, *parts):
    cases = {name: lambda name=name: reference_case(Path(folder), name) for name in rp.NAMES}
    for name, build in (cases | hard.MUST_PASS | hard.MAY_FAIL).items():
        if not parts or any(part in name for part in parts):
            report(name, *build(), int(seeds))


if __name__ == "__main__":
    main(*sys.argv[1:])
