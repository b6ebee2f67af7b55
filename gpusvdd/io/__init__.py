"""Table files, their preparation, and model files."""
