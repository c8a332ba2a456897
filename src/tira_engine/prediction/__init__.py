"""From a slide or a bag to a result."""
