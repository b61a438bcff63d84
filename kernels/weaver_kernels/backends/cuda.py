def unavailable(device_type: str) -> str | None:
    return "it has no kernels"
