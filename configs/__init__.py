"""The presets that `--config` names. Installed as `detpost_configs`."""
