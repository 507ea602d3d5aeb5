from fastinfer._kernels.control import Control
from tests.kernels.harness import case, junk


@case(rtol=1e-10, atol=1e-11)
def sweeps(kernels, rng):
    shapes = [(0, 2, 2), (1, 1, 1), (7, 2, 3), (127, 3, 2), (128, 4, 5), (129, 5, 1), (700, 12, 9)]
    for rows, dim, count in shapes:
        for sharpness in (0.3, 30):
            data, centres = rng.normal(size=(rows, dim)), rng.normal(size=(count, dim))
            roots = sharpness * rng.normal(size=(count, dim, dim))
            arguments = data, centres, roots, rng.normal(size=count)
            yield kernels.weighted_moments(*arguments, Control())
            kernels.responsibilities(*arguments, out := junk((rows, count)), Control())
            yield out
