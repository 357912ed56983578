"""The shipped LazyConfigs. Load them with `priorseg.model_zoo.get_config`."""
