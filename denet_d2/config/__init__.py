"""The plugin's config keys, reading a config, and what a config says."""

from .defaults import add_denet_config, default_config
from .loading import (
    CONFIGS,
    given_keys,
    load_config,
    named_configs,
    override,
    set_input_size,
    stored_config,
)
from .queries import (
    choose,
    class_count_node,
    finds_objects_alone,
    require_whole_detector,
    training_size,
)
from .stock_keys import check_stock_keys, warn_of_unused_keys

__all__ = [
    "CONFIGS",
    "add_denet_config",
    "check_stock_keys",
    "choose",
    "class_count_node",
    "default_config",
    "finds_objects_alone",
    "given_keys",
    "load_config",
    "named_configs",
    "override",
    "require_whole_detector",
    "set_input_size",
    "stored_config",
    "training_size",
    "warn_of_unused_keys",
]
