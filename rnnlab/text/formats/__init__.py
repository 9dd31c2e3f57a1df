"""Readers that extract the texts from files of each supported format, such as CSV and JSON."""
