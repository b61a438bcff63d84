"""Fused spatiotemporal attention for PyTorch."""
