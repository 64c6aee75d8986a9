"""Recording, reading and comparing receipts."""
