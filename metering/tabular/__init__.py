"""Reads the CSV files that users hand us, and writes CSV that is safe to open in a spreadsheet."""
