"""TensorFlow import."""
