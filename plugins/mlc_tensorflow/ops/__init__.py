"""TensorFlow's ops in terms of the IR's. Nothing here needs TensorFlow: artifacts use it too."""
