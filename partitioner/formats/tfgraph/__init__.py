"""TensorFlow graphs: SavedModel and frozen GraphDef, cut at operator level."""
