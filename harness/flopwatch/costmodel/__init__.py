"""A cost model of tiled GEMMs. All that it gives is a prediction, and none of it is ever stored."""
