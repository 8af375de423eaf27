"""Runs over folders, videos, cameras and clusters, and the files that they write."""
