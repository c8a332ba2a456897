"""A result for people to look at: heatmaps, pictures, a figure, the tile table and summaries."""
