"""What the CPU kernels share: SIMD vectors, a small matrix product, threads and memory."""
