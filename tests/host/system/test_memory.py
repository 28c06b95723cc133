import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from mlc.system import memory


def test_arrays_that_share_a_slab_are_aligned_apart_and_free_it():
    def filled(number):
        array = memory.empty(10_001 + 2999 * number, np.int32)
        array[...] = number
        return array

    with ThreadPoolExecutor(4) as pool:
        arrays = list(pool.map(filled, range(120)))
    assert all(a.ctypes.data % 64 == 0 and (a == n).all() for n, a in enumerate(arrays))
    blocks = [weakref.ref(array.base) for array in arrays]
    del arrays
    assert blocks[60]() is None
