"""The model catalogue. Installed as `detpost_models`."""
