"""tf.data graphs."""
