"""The code that several parts of Kuntur use. Its packages are in layers, with `client` on top."""
