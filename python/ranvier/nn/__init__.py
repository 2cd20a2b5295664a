"""Modules, initialisers, optimisers, a batch loader and checkpoints.

Parameters have PyTorch's names and shapes, and checkpoints are the files that C++ reads and writes. All of it can be
traced, so that a whole training step is one `Program`.
"""

from ranvier._core import Buffer as Buffer
from ranvier._core import Communicator as Communicator
from ranvier._core import DataParallel as DataParallel
from ranvier._core import Parameter as Parameter
from ranvier._core import generator as generator
from ranvier._core import mpi_world as mpi_world
from ranvier._core import seed as seed
from ranvier.nn import init as init
from ranvier.nn._checkpoint import load_checkpoint as load_checkpoint
from ranvier.nn._checkpoint import load_weights as load_weights
from ranvier.nn._checkpoint import save_checkpoint as save_checkpoint
from ranvier.nn._checkpoint import save_weights as save_weights
from ranvier.nn._layers import BatchNorm as BatchNorm
from ranvier.nn._layers import Conv as Conv
from ranvier.nn._layers import ConvTranspose as ConvTranspose
from ranvier.nn._layers import Dropout as Dropout
from ranvier.nn._layers import Embedding as Embedding
from ranvier.nn._layers import Flatten as Flatten
from ranvier.nn._layers import GroupNorm as GroupNorm
from ranvier.nn._layers import InstanceNorm as InstanceNorm
from ranvier.nn._layers import LayerNorm as LayerNorm
from ranvier.nn._layers import Linear as Linear
from ranvier.nn._layers import Prelu as Prelu
from ranvier.nn._layers import RmsNorm as RmsNorm
from ranvier.nn._loader import Loader as Loader
from ranvier.nn._module import Module as Module
from ranvier.nn._optimizer import Optimizer as Optimizer
from ranvier.nn._optimizer import ParameterGroup as ParameterGroup
from ranvier.nn._optimizer import Schedule as Schedule
from ranvier.nn._optimizer import cosine_schedule as cosine_schedule
from ranvier.nn._optimizer import product_schedule as product_schedule
from ranvier.nn._optimizer import sequential_schedule as sequential_schedule
from ranvier.nn._optimizer import step_schedule as step_schedule
from ranvier.nn._optimizer import warmup_schedule as warmup_schedule
from ranvier.nn._sequence_layers import Gru as Gru
from ranvier.nn._sequence_layers import Lstm as Lstm
from ranvier.nn._sequence_layers import MultiheadAttention as MultiheadAttention
from ranvier.nn._sequence_layers import Rnn as Rnn
from ranvier.nn._sequential import Sequential as Sequential
