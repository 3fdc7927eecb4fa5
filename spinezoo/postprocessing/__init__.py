"""From network outputs to instances, level names and quality flags."""
