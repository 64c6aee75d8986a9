"""What shows that two runs agree."""
