"""The CUDA libraries' names for dtypes."""

from blasify.problems import dtypes

# cudaDataType_t
DATA_TYPES = {
    dtypes.FLOAT32: 0,
    dtypes.FLOAT64: 1,
    dtypes.FLOAT16: 2,
    dtypes.INT8: 3,
    dtypes.COMPLEX64: 4,
    dtypes.COMPLEX128: 5,
    dtypes.INT32: 10,
    dtypes.BFLOAT16: 14,
}
