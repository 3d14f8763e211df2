"""What users ask of the schedd, on its socket."""
