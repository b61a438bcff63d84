"""What this processor means for the choice between torch's routines and Weaver's."""

import torch

_CAPABILITIES = torch.cpu.get_capabilities()

# MKL, which torch calls for float32 products, uses half the vector width of AMD's processors. oneDNN and Weaver's
# kernels use all of it.
MKL_IS_SLOW = (
    torch.backends.mkl.is_available()
    and torch.backends.mkldnn.is_available()
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
    and "AMD" in _CAPABILITIES.get("cpu_name", "")
)
HAS_MATRIX_UNITS = bool(_CAPABILITIES.get("amx_tile"))  # torch uses them for 16-bit products, and Weaver does not
