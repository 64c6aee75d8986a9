"""Fixed computations whose recorded fingerprints freeze the contract. See docs/checks.md."""
