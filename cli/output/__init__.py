"""How ads are printed: tables, whole ads, and the forms that users ask for."""
