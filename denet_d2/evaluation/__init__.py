"""COCO's and VOC's AP, proposal coverage, and the matching behind thresholds and reports."""
