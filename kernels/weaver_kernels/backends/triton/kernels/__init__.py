"""The device code. A program owns a tile of rows on one side (queries or keys) and visits the other side's rows.

`extent`, `plan` and the tensors' `Rows` are described in `..launch`. Only constexpr parameters are annotated, since
Triton reads annotations as device types.
"""
