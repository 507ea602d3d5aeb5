from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

_Numbering: TypeAlias = tuple[NDArray[np.uint8], NDArray[np.int64]] | None

def number_words(words: NDArray[np.uint64]) -> _Numbering: ...
def number_texts(text: NDArray[np.uint8], offsets: NDArray[np.int64]) -> _Numbering: ...
