"""Turns torch into its stand-in, in each process that imports it."""

import importlib.machinery
import sys


class Finder:
    @staticmethod
    def find_spec(name, path, target=None):
        if name != "torch":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is None:
            return None
        load = spec.loader.exec_module
        spec.loader.exec_module = lambda module: (load(module), __import__("rocm_torch"))
        return spec


sys.meta_path.insert(0, Finder)
