"""The built-in layers. Importing a layer here registers it."""

from .activation import GELU as GELU
from .activation import ReLU as ReLU
from .attention import Attention as Attention
from .conv import Conv as Conv
from .dense import Dense as Dense
from .dropout import Dropout as Dropout
from .flatten import Flatten as Flatten
from .norm import BatchNorm as BatchNorm
from .norm import LayerNorm as LayerNorm
from .pool import MaxPool as MaxPool
from .recurrent import GRU as GRU
