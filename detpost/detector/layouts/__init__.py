"""The families of models that are recognised. Each reads a probe and fills in a `Layout`."""
