"""The few exact kernels that every op is made of."""
