"""Reading slides, their resolution, the tissue mask and the tile grid."""
