"""The networks of TIRA and the folders that hold them."""
