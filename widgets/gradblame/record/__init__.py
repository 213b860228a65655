"""Watches PyTorch at work. This is the only code that holds live tensors."""
