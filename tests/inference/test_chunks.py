import numpy as np

from torchcaps.data import Item
from torchcaps.inference.chunks import chunks


def test_large_images_come_a_few_at_a_time():
    image = np.broadcast_to(np.uint8(0), (1, 4096, 4096))
    found = chunks(((Item(str(number)), image) for number in range(10)), size=256)
    assert [len(chunk) for chunk in found] == [4, 4, 2]
