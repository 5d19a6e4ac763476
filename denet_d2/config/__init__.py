"""The plugin's config keys, reading a config, and what a config says."""

from .defaults import add_denet_config, default_config
from .loading import CONFIGS, load_config, named_configs, override, set_input_size, stored_config
from .queries import Family, choose, class_count_node, training_size

__all__ = [
    "CONFIGS",
    "Family",
    "add_denet_config",
    "choose",
    "class_count_node",
    "default_config",
    "load_config",
    "named_configs",
    "override",
    "set_input_size",
    "stored_config",
    "training_size",
]
