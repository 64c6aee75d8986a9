"""What a receipt watches."""
