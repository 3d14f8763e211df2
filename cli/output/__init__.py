"""Printing: tables, ads in the forms that users ask for, warnings, and live screens."""
