"""What other tools load or call."""
