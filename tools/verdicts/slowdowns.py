"""Kinds of slowdown, as modules with a function `call(x)`. `WORSE` tells the two versions apart.

silence.py writes the values of WORSE and of the size N into the text.
"""

HEAD = """
import functools, gc, random, re, subprocess, sys, threading, time
import numpy as np

def work(n=N):
    return sum(i * i for i in range(n))
"""

KINDS = {
    "more work": "def call(x):\n    work(N * (2 if WORSE else 1))",
    "every fifth call": """
calls = [0]
def call(x):
    calls[0] += 1
    work(N * (8 if WORSE and calls[0] % 5 == 0 else 1))
""",
    "every hundredth call": """
calls = [0]
def call(x):
    calls[0] += 1
    work(N * (150 if WORSE and calls[0] % 100 == 0 else 1))
""",
    "a pause by the clock": """
last = [0]
def call(x):
    last[0] = last[0] or time.monotonic()
    if WORSE and time.monotonic() - last[0] > 0.2:
        time.sleep(0.3)
        last[0] = time.monotonic()
    work()
""",
    "a rare retry": """
draw = random.Random(N)
def call(x):
    work(N * (60 if draw.random() < 0.03 and WORSE else 1))
""",
    "cycles": """
kept = [[i] for i in range(20000)]
gc.set_threshold(100, 2, 2)
def call(x):
    nodes = [[] for _ in range(N // 4)]
    for node in nodes:
        node.append(node if WORSE else None)
""",
    "a busier collector": """
gc.set_threshold(*((3, 1, 1) if WORSE else (100000, 10, 10)))
def call(x):
    return len([[i] for i in range(N)])
""",
    "a large temporary": """
buffer = np.ones(2**23)
def call(x):
    np.add(buffer, 1, out=None if WORSE else buffer)
""",
    "a background thread": """
started = []
def spin():
    while True:
        work()
def call(x):
    if WORSE and not started:
        started.append(threading.Thread(target=spin, daemon=True).start())
    work()
""",
    "a growing list": """
seen = []
def call(x):
    seen.extend(range(8))
    if WORSE:
        seen.count(-1)
    work()
""",
    "a lost cache": """
cached = functools.lru_cache(maxsize=2 if WORSE else 64)(work)
def call(x):
    work()
    for n in range(N, N + 3):
        cached(n)
""",
    "a lost cache that fills slowly": """
keys, cached = iter(range(10**9)), functools.lru_cache(0 if WORSE else None)(lambda key: work())
def call(x):
    cached(next(keys) % (5_000_000 // N))
    work(N // 4)
""",
    "a wait": "def call(x):\n    work()\n    time.sleep(0.0005) if WORSE else None",
    "a child process": """
def call(x):
    subprocess.run(["sleep", "0.008" if WORSE else "0.002"])
""",
    "an error state": """
np.seterrcall(lambda *what: work())
np.seterr(divide="call" if WORSE else "ignore")
ones, zeros = np.ones(8), np.zeros(8)
def call(x):
    ones / zeros
""",
    "a seed": """
random.seed(2 if WORSE else 1)
def call(x, size=[]):
    size = size or size.append(random.random()) or size
    work(N * (3 if size[0] > 0.9 else 1))
""",
    "a lost thread pool": """
import hashlib
from concurrent.futures import ThreadPoolExecutor
pool, parts = ThreadPoolExecutor(2), [bytes(N * 2000)] * 2
def call(x):
    list((map if WORSE else pool.map)(hashlib.sha1, parts))
""",
    "a lost child process": """
def call(x):
    script = f"i=0; while [ $i -lt {3 * N} ]; do i=$((i+1)); done"
    started = (subprocess.Popen(["sh", "-c", script]) for _ in range(2))
    for process in started if WORSE else list(started):
        process.wait()
""",
    "a data file": """
import json, pathlib
every, calls = json.loads(pathlib.Path(__file__).with_name("every.json").read_text()), [0]
def call(x):
    calls[0] += 1
    work(N * (300 if calls[0] % every == 0 else 1))
""",
    "a slow start": """
calls = [0]
def call(x):
    calls[0] += 1
    work(N * (4 if WORSE and calls[0] > 2000 else 1))
""",
}

# These lines come before any import, so that a library reads the variable.
VARIABLES = {
    "a limit on threads": (
        "import os\nif WORSE: os.environ['OPENBLAS_NUM_THREADS'] = '1'",
        "a = np.ones((400 + N // 20,) * 2)\ndef call(x):\n    a @ a",
    ),
    "an XLA flag": (
        "import os\nif WORSE: os.environ['XLA_FLAGS'] = '--xla_backend_optimization_level=0'",
        """
import jax
chain = jax.jit(lambda y: functools.reduce(lambda y, _: jax.numpy.tanh(y) * 1.1, range(6), y))
def call(x):
    chain(np.ones(N * 30, np.float32)).block_until_ready()
""",
    ),
}
DATA = {"every.json": ("1000000000", "200")}  # in the base and in the head

# Only a workload's inputs can be copied for each call.
OF_WORKLOADS = {
    "a cache by identity": """
last = [None]
def call(x):
    if WORSE and last[0] is not x:
        last[0] = x
        work(3 * N)
    work()
""",
}
