"""The backend of `torch.compile(model, backend="ranvier")`, which PyTorch finds without an import.

AOTAutograd gives a forward and a backward graph of ATen ops. Each is rewritten (`_rewrites`), and cut (`_partition`)
into runs of ops that have a rule (`_rules`), which become Programs (`_steps`), and single ops that are left to PyTorch.
"""

from ranvier.torch._backend import backend as backend
from ranvier.torch._explain import Explanation as Explanation
from ranvier.torch._explain import Fallback as Fallback
from ranvier.torch._explain import explain as explain
