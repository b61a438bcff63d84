"""The backends that are plain PyTorch, differentiated by autograd."""
