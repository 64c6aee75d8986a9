"""The layers of torch.nn that are neither spatial nor attention."""
