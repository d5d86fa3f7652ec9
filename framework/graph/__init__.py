"""The compiler: a tape of calls becomes statements, then fused kernels, then a plan that a device runs."""
