"""The layers, functions and initialisers of torch.nn."""
