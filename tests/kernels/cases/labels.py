import numpy as np

from tests.kernels.harness import SIZES, case


@case()
def words(kernels, rng):
    for rows in (*SIZES, 9000):
        for count in (1, 3, 255, 256):
            cells = rng.choice(rng.integers(2**64, size=count, dtype=np.uint64), rows)
            yield kernels.number_words(cells) or -1


@case()
def texts(kernels, rng):
    for rows in (*SIZES, 4000):
        for count in (1, 5, 255, 256):
            # Labels that differ only in length, in a zero byte, or deep inside.
            labels = [
                b"a" * (i % 43) + b"\0" * (i // 43) + b"z" * 9 * (i % 2) for i in range(count)
            ]
            cells = [labels[i] for i in rng.integers(count, size=rows)]
            text = np.frombuffer(b"".join([b"skip", *cells]), np.uint8).copy()
            yield kernels.number_texts(text, np.cumsum([4, *map(len, cells)])) or -1
