"""The device code. A program owns a tile of rows on one side (queries or keys) and visits the other side's rows.

`arguments` describes what the kernels are given. Only constexpr parameters are annotated, since Triton reads
annotations as device types.
"""
