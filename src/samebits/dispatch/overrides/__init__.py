"""What is registered on dispatch keys: kernels, autocast, vmap rules and collectives."""
