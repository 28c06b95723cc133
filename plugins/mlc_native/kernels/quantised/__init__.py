"""Products with narrow weights, and what prepares their operands."""
