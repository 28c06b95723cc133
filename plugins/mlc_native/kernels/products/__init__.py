"""Matrix products and attention, on one register tile."""
