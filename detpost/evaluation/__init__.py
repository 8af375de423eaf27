"""Scoring post-processors on labelled images, and searching for a better one."""
