"""What several parts of Kuntur speak."""
