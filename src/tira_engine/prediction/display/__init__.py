"""A result for people to look at: heatmaps, pictures, a figure and the tile table."""
