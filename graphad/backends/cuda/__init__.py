"""The `cuda` back end: a plan as CUDA C kernels and cuBLAS calls, on CuPy."""
