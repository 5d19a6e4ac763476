"""DeNet, the corner-based object detector, as a Detectron2 plugin."""
