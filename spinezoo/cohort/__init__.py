"""Segmentation of a directory of scans, with tables and a report."""
