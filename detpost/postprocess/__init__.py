"""The stages that YAML names, and the post-processor that runs them."""

from detpost.postprocess.chain import Postprocessor
from detpost.postprocess.recipe import Recipe
from detpost.postprocess.stage import STAGES, Context, Stage, param, register

__all__ = ["STAGES", "Context", "Postprocessor", "Recipe", "Stage", "param", "register"]
