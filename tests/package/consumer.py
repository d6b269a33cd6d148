"""What a user's script does with the installed module."""

import numpy as np

import jagged

values = np.array([2, 4, 7], np.float32).reshape(3, 1, 1)
x = jagged.JaggedTensor(values, jagged.Ragged.from_lengths([2, 1]))
y = jagged.scaled_dot_product_attention(x - x, x, x, causal=True)
assert np.from_dlpack(y.values()).ravel().tolist() == [2, 3, 7]
