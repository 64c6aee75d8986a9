"""The functions of torch.special that are not correctly rounded: formulas, in float64."""
