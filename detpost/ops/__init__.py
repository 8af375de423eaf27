"""Arrays in, arrays out: checked functions over private Numba kernels."""

from detpost.ops._overlap import bounds
from detpost.ops.cp import cp_cluster
from detpost.ops.hard import nms
from detpost.ops.matrix import matrix_nms
from detpost.ops.merge import merge
from detpost.ops.soft import soft_nms
from detpost.ops.voting import vote

__all__ = ["bounds", "cp_cluster", "matrix_nms", "merge", "nms", "soft_nms", "vote"]
