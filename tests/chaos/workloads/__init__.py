"""The app that the workers run. Every file here is a workload, and is found without a list."""

import importlib
import pkgutil

from tests.chaos.workload import Workload, app

for module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{module.name}")

ALL = Workload.__subclasses__()
__all__ = ["ALL", "app"]
