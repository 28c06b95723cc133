"""What plugins see."""
