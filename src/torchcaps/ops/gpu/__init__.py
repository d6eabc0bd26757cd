"""What the Triton kernels share. Only `launch` loads Triton."""
