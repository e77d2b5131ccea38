"""Fused passes over a CUDA tensor, in Triton. Only `kernels.device_rows` imports them, on demand."""
