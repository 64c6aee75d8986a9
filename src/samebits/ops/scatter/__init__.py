"""Writes by index, where several may go to one position."""
