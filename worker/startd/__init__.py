"""The startd: owns a machine's resources, advertises them, and accepts or refuses matches."""
