"""Quantizes a NumPy matrix and multiplies by it, through ctypes.

Usage: python3 numpy_matmul.py [PATH/TO/libbespoke.so]
"""

import sys
from ctypes import CDLL, byref, c_char_p, c_int64, c_size_t, c_void_p

import numpy as np
from numpy.ctypeslib import ndpointer

# With these types, ctypes refuses an array of another kind or order.
floats = ndpointer(np.float32, flags="C_CONTIGUOUS")
blocks = ndpointer(np.uint8, flags="C_CONTIGUOUS")

bsk = CDLL(sys.argv[1] if len(sys.argv) > 1 else "libbespoke.so.0")
bsk.bsk_last_error.restype = c_char_p
bsk.bsk_context_create.argtypes = [c_void_p, c_void_p]
bsk.bsk_context_destroy.argtypes = bsk.bsk_weights_destroy.argtypes = [c_void_p]
bsk.bsk_quantize.argtypes = [c_void_p, c_char_p, floats, c_int64, blocks, c_size_t]
bsk.bsk_weights_create.argtypes = [c_void_p, c_char_p, c_int64, c_int64, blocks, c_size_t, c_void_p]
bsk.bsk_matmul.argtypes = [c_void_p, floats, c_int64, floats]


def check(status: int) -> None:
    if status != 0:
        raise RuntimeError(bsk.bsk_last_error().decode())


rows, cols, tokens = 512, 1024, 8
random = np.random.default_rng(1)
matrix = random.standard_normal((rows, cols), dtype=np.float32)
inputs = random.standard_normal((tokens, cols), dtype=np.float32)
outputs = np.empty((tokens, rows), np.float32)
packed = np.empty((rows, cols // 32, 34), np.uint8)  # a Q8_0 block: 32 weights in 34 bytes

context, weights = c_void_p(), c_void_p()
try:
    check(bsk.bsk_context_create(None, byref(context)))
    check(bsk.bsk_quantize(context, b"q8_0", matrix, matrix.size, packed, packed.size))
    check(bsk.bsk_weights_create(context, b"q8_0", rows, cols, packed, packed.size, byref(weights)))
    check(bsk.bsk_matmul(weights, inputs, tokens, outputs))
finally:
    bsk.bsk_weights_destroy(weights)
    bsk.bsk_context_destroy(context)

exact = inputs @ matrix.T
print(
    f"relative error against NumPy: {np.linalg.norm(outputs - exact) / np.linalg.norm(exact):.4f}"
)
