"""The decorators and checks with which an op is declared."""
