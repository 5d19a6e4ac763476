"""Timing our models beside Detectron2's."""
