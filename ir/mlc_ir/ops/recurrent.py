"""Recurrent layers. Each is one matrix product over all time steps, then a scan."""
