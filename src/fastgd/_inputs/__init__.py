"""What users pass in, checked once: arrays, tables and settings."""
